import signal

import pytest

import gesa
from gesa.local.servers import free_port
from tests.support.commands import as_lines, json_lines, run_gesa
from tests.support.damage import damaged
from tests.support.events import action, outcome, record
from tests.support.monitoring import fetch
from tests.support.waiting import until

OPS = {"domain": "ops"}


def test_every_query_is_answered_on_the_right_topic(installation):
    installation.send(
        "actions", *(action(str(n), sessionId="x" * 200_000, outcome={"success": True}) for n in range(8))
    )
    installation.start("join", wait=False)
    installation.start("query")
    installation.settle()
    mine = installation.topic("answers.mine")
    installation.send(
        "queries",
        {"id": "get", "kind": "get", "episodeId": "1"},
        {"id": "large", "kind": "retrieve", "context": OPS},
        {"id": "elsewhere", "kind": "get", "episodeId": "1", "replyTo": installation.topic("actions")},
        {"id": "advice", "kind": "recommend", "context": OPS},
        {"id": "my-get", "kind": "get", "episodeId": "none", "replyTo": mine},
        {"id": "my-advice", "kind": "recommend", "context": OPS, "replyTo": mine},
        b"{oops",
    )

    def replies(name, count):
        return {r["queryId"]: r.get("error", {}).get("code") for r in installation.read(name, at_least=count)}

    answers = replies("answers", 4)
    assert [answers.pop(id) for id in ("get", "large", "elsewhere")] == [None, None, "invalid"]
    assert list(answers.values()) == ["malformed"]
    assert replies("recommendations", 2) == {"advice": None, "my-advice": None}
    assert replies("answers.mine", 2) == {"my-get": None, "my-advice": None}


def test_a_loaded_index_follows_the_join(installation):
    installation.start("join", wait=False)
    installation.start("query")
    client = installation.client()

    def found(domain):
        return {match.episode.id: match.episode.outcome.success for match in client.retrieve(domain).matches}

    assert found("ops") == found("sales") == {}
    installation.send("episodes", b"not gesa's")
    record(client, "a")
    record(client, "b")
    client.record_action(action("waiting"))
    until(lambda: found("ops") == {"a": True, "b": True})
    until(lambda: client.recommend("ops", ["restart"]).alternatives_considered[0].pending == 1)
    client.record_outcome(outcome("a", False, revision=2))
    client.record_action(action("b", domain="sales", revision=2))
    until(lambda: (found("ops"), found("sales")) == ({"a": False}, {"b": True}))

    queries = [{"id": "same", "kind": "get", "episodeId": id} for id in ("a", "waiting", "none", "x" * 2_000_000)]
    replies = json_lines(run_gesa("ask", "-", stdin=as_lines(*queries), env=installation.env).stdout)
    assert [r.get("status") or r["error"]["code"] for r in replies] == ["complete", "pending", "unknown", "too_large"]


def test_an_index_is_loaded_again_when_its_feed_cannot_be_read(installation, stack):
    installation.start("join", wait=False)
    port = free_port()
    worker, client = installation.start("query", f"--metrics-port={port}"), installation.client()
    assert not client.retrieve("ops").matches
    worker.process.send_signal(signal.SIGSTOP)
    for id in "ends-the-waiting-fetch", "spoilt":
        record(client, id)
        client.flush()
        installation.settle()
    with damaged(stack.kafka, installation.topic("episodes"), "spoilt"):
        worker.process.send_signal(signal.SIGCONT)
        installation.wait_for_log(worker, "Invalid CRC")
        until(lambda: fetch(port, "/readyz")[0] == 200)
        assert len(client.retrieve("ops").matches) == 2


def test_asking_with_no_worker_says_so(installation):
    installation.configure("timeout = 2\n")
    with pytest.raises(gesa.Unavailable, match="gesa worker query"):
        installation.client().get("a")
