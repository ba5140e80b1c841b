"""Background readers of topics: a client's own replies, and everyone's recommendations."""

import asyncio
import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from gesa.errors import Unavailable
from gesa.kafka.connection import admin_client, lone_consumer
from gesa.settings import Settings

_REFRESH_SECONDS = 10
_QUIET_MS = 60_000
_MOST_FOREIGN = 20  # after this many replies for other clients, the client looks for a quieter mailbox


class Reader:
    """A background reader that runs from `start` until `stop`. A subclass says at which offsets it begins."""

    def __init__(self, settings: Settings, on_record: Callable[[ConsumerRecord], object]) -> None:
        self._settings, self._on_record = settings, on_record
        self._task: asyncio.Task[None] | None = None
        self._reading = asyncio.Event()

    async def start(self) -> None:
        """Starts reading, and returns once no new record can be missed."""
        if self._task is None or self._task.done():
            self._reading.clear()
            self._task = asyncio.create_task(self._run())
        if not self._reading.is_set():
            task, ready = self._task, asyncio.create_task(self._reading.wait())
            await asyncio.wait([ready, task], return_when=asyncio.FIRST_COMPLETED)
            ready.cancel()
            if task.done() and not task.cancelled():
                task.result()

    async def stop(self) -> None:
        task, self._task = self._task, None
        if task:
            task.cancel()
            with suppress(asyncio.CancelledError, Unavailable):
                await task

    async def _run(self) -> None:
        async with lone_consumer(self._settings, auto_offset_reset="earliest") as consumer:
            await self._begin(consumer)
            self._reading.set()
            while True:
                for records in (await consumer.getmany(timeout_ms=1000)).values():
                    for record in records:
                        self._hear(record)
                await self._adjust(consumer)

    def _hear(self, record: ConsumerRecord) -> None:
        self._on_record(record)

    async def _begin(self, consumer: AIOKafkaConsumer) -> None:
        raise NotImplementedError

    async def _adjust(self, consumer: AIOKafkaConsumer) -> None:
        raise NotImplementedError

    async def _partitions(self, topics: Sequence[str]) -> list[TopicPartition]:
        async with admin_client(self._settings) as admin:
            described = await admin.describe_topics(list(topics))
        return [
            TopicPartition(topic["topic"], each["partition"]) for topic in described for each in topic["partitions"]
        ]


class TopicReader(Reader):
    """Reads every partition of the topics, including partitions that are added later."""

    def __init__(
        self, settings: Settings, topics: Sequence[str], on_record: Callable[[ConsumerRecord], object]
    ) -> None:
        super().__init__(settings, on_record)
        self.since: int | None = None  # the epoch milliseconds to read from, if that is earlier than now
        self._topics = topics

    async def _begin(self, consumer: AIOKafkaConsumer) -> None:
        consumer.assign(partitions := await self._partitions(self._topics))
        starts = await consumer.end_offsets(partitions)
        if self.since:
            earlier = await consumer.offsets_for_times(dict.fromkeys(partitions, self.since))
            starts |= {each: min(found.offset, starts[each]) for each, found in earlier.items() if found}
        self.since, self._refreshed = None, time.monotonic()
        _read_from(consumer, starts)

    async def _adjust(self, consumer: AIOKafkaConsumer) -> None:
        if time.monotonic() > self._refreshed + _REFRESH_SECONDS:
            self._refreshed = time.monotonic()
            known = {
                TopicPartition(name, each)
                for name in self._topics
                for each in consumer.partitions_for_topic(name) or ()
            }
            if added := known - consumer.assignment():
                _read_from(consumer, dict.fromkeys(added, 0) | await _positions(consumer))


class Mailbox(Reader):
    """Reads one partition of the mailbox topic, preferably a partition that other clients are not using.

    `on_record` returns whether a reply was this client's. `in_use` returns the partitions on which the client still
    awaits replies.
    """

    def __init__(
        self,
        settings: Settings,
        topic: str,
        on_record: Callable[[ConsumerRecord], object],
        in_use: Callable[[], set[int]],
    ) -> None:
        super().__init__(settings, on_record)
        self.number = 0
        self._topic, self._in_use = topic, in_use
        self._foreign, self._stays_until = 0, 0.0

    def _hear(self, record: ConsumerRecord) -> None:
        self._foreign += not self._on_record(record) and record.partition == self.number

    async def _begin(self, consumer: AIOKafkaConsumer) -> None:
        await self._move(consumer, {})

    async def _adjust(self, consumer: AIOKafkaConsumer) -> None:
        if self._foreign > _MOST_FOREIGN and time.monotonic() > self._stays_until:
            with suppress(Unavailable):
                await self._move(consumer, await _positions(consumer))
        elif len(consumer.assignment()) > 1:
            positions, wanted = await _positions(consumer), self._in_use() | {self.number}
            if len(kept := {each: at for each, at in positions.items() if each.partition in wanted}) < len(positions):
                _read_from(consumer, kept)

    async def _move(self, consumer: AIOKafkaConsumer, kept: dict[Any, int]) -> None:
        self._foreign, self._stays_until = 0, time.monotonic() + _REFRESH_SECONDS * bool(kept)
        partitions = await self._partitions([self._topic])
        ends = await consumer.end_offsets(partitions)
        recent = await consumer.offsets_for_times(dict.fromkeys(partitions, time.time_ns() // 1_000_000 - _QUIET_MS))
        quietest = min(
            partitions, key=lambda each: (ends[each] - recent[each].offset if recent[each] else 0, random.random())
        )
        _read_from(consumer, {quietest: ends[quietest]} | kept)
        self.number = quietest.partition


async def _positions(consumer: AIOKafkaConsumer) -> dict[TopicPartition, int]:
    return {each: await consumer.position(each) for each in consumer.assignment()}


def _read_from(consumer: AIOKafkaConsumer, starts: dict[TopicPartition, int]) -> None:
    consumer.assign(list(starts))
    for partition, offset in starts.items():
        consumer.seek(partition, offset)
