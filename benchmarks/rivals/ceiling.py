"""No join at all: aiokafka reads the events, and msgspec decodes them into gesa's types."""

import asyncio
import sys

import msgspec
from aiokafka import AIOKafkaConsumer

from benchmarks.rivals.common import ACTIONS, KAFKA, OUTCOMES, tell
from gesa.messages.events import ActionEvent, Outcome

DECODERS = {ACTIONS: msgspec.json.Decoder(ActionEvent).decode, OUTCOMES: msgspec.json.Decoder(Outcome).decode}


async def read():
    async with AIOKafkaConsumer(ACTIONS, OUTCOMES, bootstrap_servers=KAFKA, auto_offset_reset="earliest") as consumer:
        tell("started")
        unread = 2 * int(sys.argv[1])
        while unread:
            for partition, records in (await consumer.getmany(timeout_ms=100)).items():
                decode = DECODERS[partition.topic]
                unread -= len([decode(record.value) for record in records])
        tell("finished")
        await asyncio.Event().wait()


asyncio.run(read())
