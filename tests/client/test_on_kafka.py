import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest
from aiokafka import AIOKafkaClient, AIOKafkaProducer

import gesa
from gesa.client.kafka.listening import TopicReader
from gesa.kafka.publisher import Publisher
from gesa.settings import load_settings
from tests.support.events import action, outcome
from tests.support.forked import run_forked
from tests.support.http import Http, next_event, serving
from tests.support.waiting import until

EXAMPLES = Path(__file__).parents[2] / "examples"


def output_of(example, *arguments):
    done = run_forked(EXAMPLES / example, *arguments)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def test_importing_the_async_client_loads_and_starts_nothing():
    check = "assert threading.active_count() == 1 and not {'faust', 'chdb', 'onnxruntime'} & sys.modules.keys()"
    imports = "import sys, threading, gesa.client.asynchronous, gesa.client.kafka.admin"
    assert subprocess.run([sys.executable, "-c", f"{imports}; {check}"]).returncode == 0


def test_the_async_client_the_examples_and_http_on_kafka(installation, monkeypatch, tmp_path):
    for name, value in installation.env.items():
        monkeypatch.setenv(name, value)

    async def use():
        async with gesa.connect_async() as memory:
            with pytest.raises(gesa.TimedOut):
                await memory.get("a", timeout=0.2)
            installation.start("join", wait=False)
            installation.start("query", wait=False)
            with pytest.raises(gesa.Refused):
                await memory.record_action({})
            with pytest.raises(gesa.QueryError):
                await memory.retrieve("ops", limit=0, timeout=120)
            with memory.subscribe("ops") as subscription:
                await memory.recommend("other", ["a"])
                replies = await asyncio.gather(*(memory.recommend("ops", ["a"]) for _ in range(50)))
                assert {(await anext(subscription)).query_id for _ in replies} == {each.query_id for each in replies}
            assert [each async for each in subscription] == []
            await memory.record_action(replies[0].event)
            await memory.record_outcome(outcome(replies[0].event.id))

    asyncio.run(use())
    episode = output_of("producer.py").strip()
    assert "on-call: Cold start" in output_of("subscriber.py", "52")

    with serving(tmp_path, **os.environ) as (_, address):
        call = Http(address)
        stream, before = call.open("/v1/recommendations"), sum(installation.ends("outcomes").values())
        call("/v1/outcomes", outcome("by-http"))
        assert sum(installation.ends("outcomes").values()) == before + 1
        call("/v1/actions", action("by-http"))
        installation.send("queries", {"id": "q", "kind": "recommend", "context": {"domain": "ops"}})
        assert next_event(stream)["queryId"] == "q"
        until(lambda: call("/v1/status")["complete"] == 3)
        assert call("/v1/queries", {"kind": "get", "episodeId": episode})["status"] == "complete"
        assert call("/dashboard/domain?domain=ops")["complete"] == 2


def test_a_reader_stops_even_at_the_moment_when_it_has_closed_a_connection(installation, monkeypatch):
    close, stopping = AIOKafkaClient.close, []
    reader = TopicReader(load_settings(installation.env), [installation.topic("answers")], print)

    async def stop_while_closing(client):
        await close(client)
        stopping[:] = stopping or [asyncio.create_task(reader.stop())]

    async def start_and_stop():
        await reader.start()
        assert (await asyncio.wait(stopping, timeout=30))[0]

    monkeypatch.setattr(AIOKafkaClient, "close", stop_while_closing)
    asyncio.run(start_and_stop())


def test_a_publisher_that_is_cancelled_while_it_stops_leaves_nothing_running(installation, monkeypatch):
    async def be_cancelled(producer):
        producer._closed = True  # as `stop` does first, or it would warn when collected
        asyncio.current_task().cancel()
        await asyncio.Event().wait()

    async def start_and_stop():
        await (publisher := Publisher(load_settings(installation.env))).start()
        running = asyncio.all_tasks() - {asyncio.current_task()}
        await asyncio.wait([stopping := asyncio.create_task(publisher.stop())])
        assert stopping.cancelled() and not (await asyncio.wait(running, timeout=10))[1]

    monkeypatch.setattr(AIOKafkaProducer, "stop", be_cancelled)
    asyncio.run(start_and_stop())
