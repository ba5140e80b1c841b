"""Faust as its manual has it: an agent, a RocksDB table and uvloop."""

import asyncio
import sys

import faust
import msgspec
import uvloop

from benchmarks.rivals.common import ACTIONS, GROUP, KAFKA, OUTCOMES, OUTPUT, Stores, tell

loop = uvloop.new_event_loop()
asyncio.set_event_loop(loop)
app = faust.App(
    GROUP,
    broker=f"kafka://{KAFKA}",
    store="rocksdb://",
    key_serializer="raw",
    topic_partitions=8,
    topic_disable_leader=True,
    web_enabled=False,
)
waiting = app.Table("waiting")
output = app.topic(OUTPUT, value_serializer="raw")
stores = Stores()
unwritten = {}


@app.agent(app.topic(ACTIONS, OUTCOMES))
async def join(halves):
    started = False
    async for key, half in halves.items():
        if not started:
            started = True
            tell("started")
        id = key.decode()
        other = waiting.get(id)
        if other is None:
            waiting[id] = half
            continue
        del waiting[id]
        action, outcome = (half, other) if "id" in half else (other, half)
        body = unwritten[id] = msgspec.json.encode(action | {"outcome": outcome})
        await output.send(key=key, value=body)


@app.timer(1)
async def write():
    stores.write(list(unwritten), list(unwritten.values()))
    unwritten.clear()
    if stores.written >= int(sys.argv[1]):
        await app.producer.flush()
        tell("finished")


faust.Worker(app, loglevel="error", quiet=True, redirect_stdouts=False, loop=loop).execute_from_commandline()
