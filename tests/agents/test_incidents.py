"""The main job on real data: 24,918 tickets of UCI data set 498 (Amaral, Fantinato and Peres, 2018)."""

import asyncio
import gzip
import json

from aiokafka import AIOKafkaConsumer

from tests.support.commands import json_lines, run_gesa


async def first_recommendation(installation):
    topic, address = installation.topic("recommendations"), installation.env["GESA_KAFKA"]
    async with AIOKafkaConsumer(topic, bootstrap_servers=address, auto_offset_reset="earliest") as consumer:
        return await asyncio.wait_for(consumer.getone(), 90)


def test_outcomes_first_and_everything_twice_through_two_workers(installation, incidents):
    files = {name: incidents / f"{name}.jsonl.gz" for name in ("outcomes", "actions")}
    outcomes, actions = (json_lines(gzip.decompress(path.read_bytes())) for path in files.values())
    installation.start("join")
    installation.start("join")
    installation.start("query", wait=False)

    installation.send("outcomes", *outcomes, *outcomes)
    half = len(actions) // 2
    installation.send("actions", *actions[:half], *actions[:half])
    installation.settle()
    assert installation.redis.dbsize() > 10_000
    installation.redis.flushall()
    installation.send("actions", *actions[half:], *actions[half:])
    installation.settle()

    status = json.loads(run_gesa("status", "--json", env=installation.env).stdout)
    assert [status[name] for name in ("complete", "pending", "orphans", "rejects", "lag")] == [23_362, 1_556, 0, 0, 0]
    for name, path in files.items():
        run_gesa("send", name, path)
    export = run_gesa("export", env=installation.env).stdout
    assert export == run_gesa("export").stdout
    assert {record.value() for record in installation.records("episodes")} == set(export.splitlines())

    installation.send("queries", {"id": "q", "kind": "recommend", "context": {"domain": "Support", "dimension": "P3"}})
    record = asyncio.run(first_recommendation(installation))
    reply = json.loads(record.value)
    stored = {episode["id"]: episode["action"]["type"] for episode in json_lines(export)}
    assert (record.key, reply["queryId"], reply["coldStart"]) == (b"support", "q", False)
    assert {stored[id] for id in reply["episodeRefs"]} == {reply["strategy"]["type"]}
