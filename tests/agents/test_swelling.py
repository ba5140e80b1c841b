"""Input that is small in Kafka, and large once inflated."""

import json
import random

import pytest
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from confluent_kafka import Producer

from gesa.kafka.batches import Batches
from tests.support.capped import peak_megabytes
from tests.support.events import action, outcome


def producer(installation, codec):
    sizes = dict.fromkeys(["message.max.bytes", "batch.size"], 900_000_000)
    return Producer(installation.kafka | sizes | {"compression.type": codec, "linger.ms": 2000})


@pytest.mark.parametrize("codec", range(5))
def test_a_batch_is_read_in_pieces_and_a_huge_record_cut(codec):
    dice, builder = random.Random(codec), DefaultRecordBatchBuilder(2, codec, False, -1, -1, -1, 1 << 30)
    values = [dice.choice([None, b"", b"a" * 70, b"b" * 300_000]) for _ in range(80)]
    values[40] = b"c" * 6_000_000
    for offset, value in enumerate(values):
        builder.append(offset, 1000 + offset, b"key", value, [("name", b"value")])
    whole = bytes(builder.build())
    batches = Batches(whole + whole[:-1], most=1_000_000)
    batch = batches.next_batch()
    assert batch.validate_crc() and not batches.has_next()
    records = list(batch)
    assert [(each.offset, each.timestamp, each.key) for each in records] == [(n, 1000 + n, b"key") for n in range(80)]
    cut = records.pop(40).value
    assert cut.startswith(b"c" * 900_000) and len(cut) == (6_000_000 if codec in (0, 2) else 1_000_001)
    assert [each.value for each in records] == values[:40] + values[41:]
    assert {tuple(each.headers) for each in records} == {(("name", b"value"),)}


@pytest.mark.slow
def test_a_backlog_that_inflates_a_thousandfold_is_joined_within_the_memory_limit(installation):
    packed = producer(installation, "zstd")
    for number in range(1500):
        packed.produce(
            installation.topic("actions"), json.dumps(action(str(number), sessionId="x" * 200_000)), partition=0
        )
    for value in b'{"id": "' + b"x" * 200_000_000 + b'"}', b"1\n{}\n" * 500_000, json.dumps(action("after")):
        packed.produce(installation.topic("actions"), value, partition=1)
    assert packed.flush(120) == 0
    worker = installation.start("join")
    installation.settle()
    installation.send("outcomes", *(outcome(str(number)) for number in range(0, 1500, 3)), outcome("after"))
    installation.settle()
    assert peak_megabytes(worker) < 600
    client = installation.client()
    assert (client.status().complete, client.status().pending) == (501, 1000)
    huge, many = client.rejects()
    assert (huge.reason, huge.truncated, len(huge.original)) == ("too_large", True, 1 << 20)
    assert "over 16,777,216 bytes" in huge.message and "first 1,048,576 bytes are kept" in huge.message
    assert "1,000,001 events; expected at most 100,000" in many.message
