"""Publishes records in whole batches, and returns once Kafka has acknowledged them all."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.partitioner import murmur2

from gesa.kafka.connection import client_options, close_soon, kafka_errors, max_request_bytes, request_timeout
from gesa.kafka.internals import abandon_producer
from gesa.kafka.topics import REQUEST_OVERHEAD, TopicInfo, Topics, ensure_topics, lack_of
from gesa.settings import Settings

# Key, value, headers, and the time in milliseconds or None for now.
Outgoing = tuple[bytes | None, bytes | None, list[tuple[str, bytes]], int | None]

_BATCH_BYTES = 900_000
_PROBE_SECONDS = 30  # long enough to pass over a broker or two that hang

_murmur2 = lru_cache(256)(murmur2)  # it is in Python, and a busy domain's key recurs


class Outbox(defaultdict[tuple[str, int], list[Outgoing]]):
    """Records by topic and partition."""

    def __init__(self) -> None:
        super().__init__(list)


class _Known(dict[str, TopicInfo]):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def __missing__(self, name: str) -> TopicInfo:
        raise lack_of([name], self._settings)


class _InFlight:
    """Caps the bytes handed to aiokafka, which puts a batch of every partition into one request, whatever its size."""

    def __init__(self, most: int | None) -> None:
        self._most, self._used = most, 0
        self._freed = asyncio.Event()

    async def send(self, size: int, begin: Callable[[], Awaitable[Any]]) -> Any:
        """Waits for room for `size` bytes, begins the send, and returns the future of its delivery."""
        if self._most is None:
            return await begin()
        size += REQUEST_OVERHEAD
        while self._used and self._used + size > self._most:
            self._freed.clear()
            await self._freed.wait()
        self._used += size
        try:
            delivery = await begin()
        except BaseException:
            self._free(size)
            raise
        delivery.add_done_callback(lambda _: self._free(size))
        return delivery

    def _free(self, size: int) -> None:
        self._used -= size
        self._freed.set()


class Publisher:
    """An idempotent producer that returns once Kafka has acknowledged everything."""

    def __init__(self, settings: Settings, needed: Sequence[str] = (), patience: float | None = None) -> None:
        """Requires only the `needed` topics in order to start, as a user may be allowed only some of gesa's topics."""
        self.names = Topics(settings.prefix)
        self.topics = _Known(settings)
        self._needed = needed
        self._in_flight = _InFlight(max_request_bytes(settings))
        self._settings = settings
        self._patience = patience or request_timeout(settings)
        self._producer: AIOKafkaProducer | None = None
        self._starting = asyncio.Lock()
        self._turns = defaultdict[tuple[str, int], asyncio.Lock](asyncio.Lock)

    async def start(self) -> AIOKafkaProducer:
        """Connects, unless connected. Missing topics are created, and their sizes read afresh."""
        async with self._starting:
            if self._producer is None:
                self.topics |= await ensure_topics(self._settings, self._needed, optional=self.names.all())
                producer = AIOKafkaProducer(
                    **client_options(self._settings),
                    enable_idempotence=True,
                    max_request_size=1 << 30,  # `fits` checks against each topic's own limit
                    max_batch_size=self.batch_bytes,
                )
                try:
                    with kafka_errors(self._settings):
                        async with asyncio.timeout(self._patience):
                            await producer.start()
                except BaseException:
                    await _discard(producer)
                    raise
                self._producer, self._in_flight = producer, _InFlight(max_request_bytes(self._settings))
            return self._producer

    @property
    def batch_bytes(self) -> int:
        """Returns the largest batch size in bytes. A larger record goes in a batch of its own."""
        return min(_BATCH_BYTES, *(topic.max_bytes for topic in self.topics.values()))

    @property
    def input_partitions(self) -> int:
        """Returns the smallest partition count of the join's input topics. An installation may lack the facts topic."""
        names = self.names.actions, self.names.outcomes, *({self.names.facts} & self.topics.keys())
        return min(self.topics[name].partitions for name in names)

    async def add_topics(self, names: Iterable[str], *, again: bool = False) -> None:
        """Describes the topics, and creates missing ones with one partition. `again` describes known topics afresh."""
        if new := set(names) - (set() if again else self.topics.keys()):
            self.topics |= await ensure_topics(self._settings, new, partitions=1)

    def fits(self, topic: str, record: Outgoing) -> bool:
        return self.room(topic, record) >= 0

    def room(self, topic: str, record: Outgoing) -> int:
        """Returns how many more bytes the record could have and still fit the topic."""
        return self.topics[topic].max_bytes - _size_of(record)

    def partition_for(self, topic: str, key: bytes | None) -> tuple[str, int]:
        return topic, (_murmur2(key or b"") & 0x7FFFFFFF) % self.topics[topic].partitions

    async def publish(self, outbox: Outbox) -> None:
        """Publishes the outbox. If it raises Unavailable, any of the records may or may not be in Kafka."""
        if not outbox:
            return
        producer = await self.start()
        try:
            with kafka_errors(self._settings):
                async with asyncio.timeout(self._patience):
                    await asyncio.gather(
                        *(self._send(producer, topic_partition, records) for topic_partition, records in outbox.items())
                    )
        except BaseException:
            # One refused batch breaks an idempotent producer's partition for good.
            if self._producer is producer:
                self._producer = None
                await _discard(producer)
            raise

    async def probe(self) -> None:
        """Raises Unavailable unless some broker answers."""
        producer = await self.start()
        with kafka_errors(self._settings):
            async with asyncio.timeout(_PROBE_SECONDS):
                if not await producer.client.force_metadata_update():
                    raise ConnectionError("no broker can be reached")

    async def stop(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            await _discard(producer)

    async def _send(
        self, producer: AIOKafkaProducer, topic_partition: tuple[str, int], records: Sequence[Outgoing]
    ) -> None:
        """Sends one partition's records. Callers take turns, as aiokafka times out early when many wait at once."""
        topic, partition = topic_partition
        async with self._turns[topic_partition]:
            if len(records) > 1:
                await self._send_batches(producer, topic, partition, records)
                return
            [(key, value, headers, timestamp)] = records
            delivery = await self._in_flight.send(
                _size_of(records[0]), lambda: producer.send(topic, value, key, partition, timestamp, headers)
            )
        await delivery  # awaited outside the lock, so that single records can share a batch

    async def _send_batches(
        self, producer: AIOKafkaProducer, topic: str, partition: int, records: Sequence[Outgoing]
    ) -> None:
        async def send(batch: Any) -> None:
            await (
                await self._in_flight.send(batch.size(), lambda: producer.send_batch(batch, topic, partition=partition))
            )

        batch = producer.create_batch()
        for key, value, headers, timestamp in records:
            if batch.append(key=key, value=value, headers=headers, timestamp=timestamp) is None:
                await send(batch)
                batch = producer.create_batch()
                batch.append(key=key, value=value, headers=headers, timestamp=timestamp)
        await send(batch)


def _size_of(record: Outgoing) -> int:
    key, value, headers, _ = record
    size = len(key or b"") + len(value or b"")
    return size + sum(len(name) + len(content) + 10 for name, content in headers) if headers else size


async def _discard(producer: AIOKafkaProducer) -> None:
    try:
        await close_soon(producer.stop())
    finally:
        abandon_producer(producer)
        await close_soon(producer.client.close())
