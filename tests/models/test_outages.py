"""With `within`, or from a copy, a caller gets an answer while the servers are down."""

import asyncio
import json
import threading
from pathlib import Path

import pytest

import gesa
from gesa.client import fallback
from gesa.client.http.transport import HttpTransport
from gesa.query.service import QueryService
from tests.models.support import ask, teach
from tests.support.http import serving
from tests.support.waiting import until


def test_a_late_answer_gives_way_to_the_default_and_only_that_is_recorded(store, monkeypatch):
    teach(store, "a")
    assert ask(store, within="60s", default="b") == ask(store, default="b")
    allowed, asked, answer = threading.Event(), [], QueryService.answer

    def slowly(self, records):
        asked.extend(json.loads(each.record) for each in records)
        allowed.wait(60)
        return answer(self, records)

    monkeypatch.setattr(QueryService, "answer", slowly)
    monkeypatch.setattr(fallback, "_MOST_OVERDUE", 1)
    reply = ask(store, within="1ms", default="b", record=True, subject="ann", echo={"n": 1})
    assert (reply.fallback, reply.strategy.type, reply.probability, reply.model) == (True, "b", 1, None)
    assert (reply.event.action.source, reply.event.subject, dict(reply.echo)) == ("automatic", "ann", {"n": 1})
    assert ask(store, within=0.001).strategy is None
    allowed.set()
    until(lambda: not ask(store, within="60s").fallback)
    assert "record" not in asked[0] and [each["id"] for each in asked].count("q") == 2
    assert (store.status().pending, store.get(reply.event.id).episode.action.type) == (1, "b")


def test_a_wrong_time_is_refused(store):
    for within in "soon", 0, "-1s", True, "2h", ["1s"]:
        with pytest.raises(gesa.QueryError, match="within is"):
            ask(store, within=within)


def test_with_the_server_gone_a_copy_decides_and_what_is_recorded_waits_in_a_bounded_buffer(open_store, monkeypatch):
    monkeypatch.setattr(HttpTransport, "buffer_bytes", 20_000)
    teach(store := open_store("[domains.d]\nholdout = 0.2"), "a")
    store.close()
    with serving(Path.cwd()) as (_, address):
        client = gesa.connect(address)
        local = client.local("d")
        before = ask(local, subject="ann")
    assert ask(local, subject="ann") == before
    assert ask(client, within="60s", default="b").fallback
    with pytest.raises(gesa.QueryError, match="within is"):
        ask(client, within="soon")
    recorded = 0
    with pytest.raises(gesa.Unavailable):
        while True:
            local.recommend(None, ["a", "b"], record=True)
            recorded += 1
    with pytest.raises(gesa.Unavailable, match="the buffer is full"):
        client.record_action(before.event)
    with serving(Path.cwd(), address.rpartition(":")[2]):
        client.flush()
        assert client.status().pending == recorded > 10
        client.close()
    assert open_store().clickhouse().rows("SELECT uniqExact(id) FROM $db.exposures") == [(recorded + 2,)]


def test_on_kafka_and_through_the_server_a_missing_worker_gives_the_default(installation):
    async def ask_both():
        with serving(Path.cwd(), **installation.env) as (_, address):
            async with gesa.connect_async(config=installation.config, **installation._connection()) as memory:
                with gesa.connect(address) as remote:
                    query = {"kind": "recommend", "context": {"domain": "d"}, "default": "b", "within": "50ms"}
                    served = json.loads(remote._transport._calls.request("POST", "/v1/queries", json.dumps(query)))
                return served, await ask(memory, within="50ms", default="b")

    served, reply = asyncio.run(ask_both())
    assert (served["fallback"], served["strategy"]["type"], reply.fallback, reply.strategy.type) == (True, "b") * 2
    installation.start("query")
    client = installation.client()
    assert not ask(client, within="60s", default="b").fallback
