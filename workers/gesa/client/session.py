"""Sending and asking over Kafka, on an asyncio loop."""

import asyncio
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress

from aiokafka import TopicPartition

from gesa.errors import TimedOut, Unavailable
from gesa.kafka.connection import lone_consumer
from gesa.kafka.publisher import Outbox, Outgoing, Publisher
from gesa.kafka.wire import CORRELATION_HEADER
from gesa.messages.replies import Reply, read_reply
from gesa.settings import Settings


class Session:
    """A client's connections to Kafka: it sends queries, and matches the replies to them."""

    def __init__(self, settings: Settings, on_recommendation: Callable[[bytes], None]) -> None:
        self._on_recommendation = on_recommendation
        self.publisher = Publisher(settings, patience=settings.timeout)
        self._settings = settings
        self._listener: asyncio.Task[None] | None = None
        self._listening = asyncio.Event()
        self._awaited: dict[bytes, asyncio.Future[bytes]] = {}

    async def ask(self, queries: Sequence[tuple[bytes, bytes]]) -> list[Reply]:
        """Takes (key, query) pairs. Replies are matched by a header, since query ids are the callers' to repeat."""
        await self.publisher.start()
        await self.listen()
        outbox = Outbox()
        replies: dict[bytes, asyncio.Future[bytes]] = {}
        for key, query in queries:
            token = uuid.uuid4().hex.encode()
            replies[token] = asyncio.get_running_loop().create_future()
            record: Outgoing = key, query, [(CORRELATION_HEADER, token)], None
            outbox[self.publisher.partition_for(self.publisher.names.queries, key)].append(record)
        self._awaited |= replies
        try:
            await self.publisher.publish(outbox)
            return [read_reply(await asyncio.wait_for(reply, self._settings.timeout)) for reply in replies.values()]
        except TimeoutError:
            raise TimedOut(
                f"no reply came within {self._settings.timeout:g} s; is `gesa worker query` running?"
            ) from None
        finally:
            for token in replies:
                del self._awaited[token]

    async def close(self) -> None:
        if self._listener:
            self._listener.cancel()
            with suppress(asyncio.CancelledError, Unavailable):
                await self._listener
        await self.publisher.stop()

    async def listen(self) -> None:
        if self._listener is None or self._listener.done():
            self._listening.clear()
            self._listener = asyncio.create_task(self._deliver_replies())
        if not self._listening.is_set():
            ready = asyncio.create_task(self._listening.wait())
            await asyncio.wait([ready, self._listener], return_when=asyncio.FIRST_COMPLETED)
            ready.cancel()
            if self._listener.done():
                self._listener.result()

    async def _deliver_replies(self) -> None:
        names, topics = self.publisher.names, self.publisher.topics
        async with lone_consumer(self._settings, auto_offset_reset="earliest") as consumer:
            wanted = [names.answers, names.recommendations]
            partitions = [TopicPartition(name, p) for name in wanted for p in range(topics[name].partitions)]
            consumer.assign(partitions)
            for partition, end in (await consumer.end_offsets(partitions)).items():
                consumer.seek(partition, end)
            self._listening.set()
            async for record in consumer:
                reply = self._awaited.get(dict(record.headers).get(CORRELATION_HEADER, b""))
                if reply and not reply.done():
                    reply.set_result(record.value)
                if record.topic == names.recommendations and record.value:
                    self._on_recommendation(record.value)
