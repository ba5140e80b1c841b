"""What a client promises, whatever the transport: the same steps run on each."""

import json
from pathlib import Path
from queue import Queue

import pytest

import gesa
from gesa.decoding.records import LocalRecord
from tests.support.events import action, exported, outcome, record
from tests.support.http import serving
from tests.support.waiting import until

WATCH = 'watch_interval = 0.1\n[[watch]]\ndomain = "watched"\ncandidates = ["good", "bad"]\n'
CASES = Path(__file__).parents[1] / "files" / "cases"


@pytest.fixture(params=["embedded", "guest", "http", "kafka"])
def client(request):
    if request.param == "embedded":
        yield request.getfixturevalue("open_store")(WATCH)
        return
    if request.param != "kafka":
        Path("gesa.toml").write_text(WATCH)
        with (
            serving(Path.cwd(), GESA_HTTP_ADMIN="true") as (_, address),
            gesa.open("data") if request.param == "guest" else gesa.connect(address) as client,
        ):
            yield client
        return
    installation = request.getfixturevalue("installation")
    installation.configure(WATCH)
    workers = [installation.start(role, wait=False) for role in ("join", "query")]
    for worker in workers:
        installation.wait_for_log(worker, "has partitions")
    yield installation.client()


def settle(client):
    until(lambda: client.status().lag == 0)


def test_recording_and_asking(client):
    client.record_outcome(outcome("early"))
    client.record_action(action("early"))
    client.record_action(action("waits"))
    client.record_outcome(outcome("orphan"))
    record(client, "corrected")
    client.record_outcome(outcome("corrected", False, revision=2))
    with pytest.raises(gesa.Refused, match=r"action\.type"):
        client.record_action(action("bad", type=None))
    settle(client)
    client.record_outcome(outcome("early", False))
    settle(client)

    status = client.status()
    assert (status.complete, status.pending, status.orphans) == (2, 1, 1)
    assert sorted(each.reason for each in client.rejects()) == ["conflict", "invalid"]
    assert {each["id"]: each["outcome"]["success"] for each in exported(client)} == {"early": True, "corrected": False}
    assert [client.get(id).status for id in ("early", "waits", "orphan")] == ["complete", "pending", "orphan"]
    until(lambda: len(client.retrieve("ops").matches) == 2)

    query = {"id": "q", "kind": "get", "episodeId": "early"}
    enveloped = {"specversion": "1.0", "id": "1", "source": "s", "type": "t", "data": query}
    assert client.ask(enveloped).episode == client.ask(query).episode == client.get("early").episode
    assert client.ask({"kind": "guess"}).error.code == "invalid"
    assert client.ask(query | {"episodeId": "x" * 300_000}).error.code == "too_large"
    with pytest.raises(gesa.QueryError, match="limit"):
        client.retrieve("ops", limit=0)

    assert client.forget(episode="early").episodes == 1
    assert [each["id"] for each in exported(client)] == ["corrected"]


def test_untidy_events_and_standing_advice(client):
    for name in "microseconds", "java-time", "nan", "upper-case":
        line = (CASES / f"events-{name}.jsonl").read_bytes().replace(b"e1", name.encode())
        assert not client.record_json("action", [LocalRecord(1, 0, line)]).rejects
    settle(client)
    assert json.dumps(client.get("nan").episode.to_dict()["context"]["features"]) == '{"plan": "pro"}'
    assert len(exported(client)) == 4

    heard = Queue()
    client.listeners.add(heard.put)
    client.listen()
    for number in range(60):
        record(client, f"w{number}", number % 2 == 0, domain="watched", type=["good", "bad"][number % 2])
    while (advice := heard.get(timeout=60)).cold_start or advice.strategy.type != "good":
        assert advice.standing
    assert advice.standing and advice.domain == "watched"
