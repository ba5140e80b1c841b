"""The query agent."""

import asyncio
import logging
import sys
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn

import faust
from aiokafka import TopicPartition

from gesa import metrics
from gesa.agents.faust_internals import Fetch
from gesa.agents.feed import Feed
from gesa.agents.worker import Worker
from gesa.decoding.records import Record
from gesa.errors import SettingsError
from gesa.kafka.publisher import Outbox, Outgoing
from gesa.kafka.topics import Topics
from gesa.kafka.wire import CORRELATION_HEADER
from gesa.meaning.embedder import Embedder
from gesa.messages.base import encode
from gesa.messages.replies import ErrorReply, Failure
from gesa.query.service import Answered, QueryService

log = logging.getLogger(__name__)

_REPLIES_AT_ONCE = 50
_TENDING_SECONDS = 0.1
_CORRELATION_BYTES = 128


class QueryWorker(Worker):
    """Queries in; answers and recommendations out."""

    role = "query"

    async def prepare(self) -> None:
        most = self.publisher.topics[self.publisher.names.answers].max_bytes
        embedder, background = Embedder(self.settings.embedding_model), ThreadPoolExecutor(1, "fit")
        self._queries = QueryService(self.settings, self.installation, embedder, background, most)
        feed = Feed(self, self._queries)
        self._following = feed.following
        self.spawn(self.retry_while_unavailable(feed.follow))
        await self._following.wait()
        self.spawn(self._every(_TENDING_SECONDS, lambda: self.call(self._queries.cache.tend)))
        metrics.INDEX_BYTES.labels("query").set_function(lambda: self._queries.cache.nbytes)
        metrics.DOMAINS_LOADED.labels("query").set_function(lambda: len(self._queries.cache))
        self.spawn(self._every(self.settings.watch_interval, self._watch))
        sys.setswitchinterval(0.0005)  # a reply takes the interpreter back from a fit many times

    def configure(self) -> None:
        self._queries.configure(self.settings)

    def add_agent(self, app: faust.App, names: Topics) -> None:
        @app.agent(app.topic(names.queries))
        async def answer_queries(stream: faust.StreamT[bytes]) -> None:
            async for batch in self.batches(stream):
                await self.commit_after(self.handle, batch)

    async def handle(self, fetches: Sequence[Fetch]) -> None:
        records = [
            (topic_partition, each)
            for fetch in fetches
            for topic_partition, some in fetch.records.items()
            for each in some
        ]
        for start in range(0, len(records), _REPLIES_AT_ONCE):
            await self._following.wait()
            answers = await self.call(self._answer, records[start : start + _REPLIES_AT_ONCE])
            await self.publisher.start()
            outbox = Outbox()
            for record, answered in answers:
                await self._post(record, answered, outbox)
            await self.publisher.publish(outbox)

    def _answer(self, records: Sequence[tuple[TopicPartition, Record]]) -> list[tuple[Record, Answered]]:
        asking, queries = [], []
        for (topic, partition), record in records:
            if record.value is None:
                metrics.EMPTY_RECORDS.inc()
                continue
            asking.append(record)
            queries.append((record.value, f"{topic}/{partition}/{record.offset}/{record.timestamp}"))
        answers = self._queries.answer_records(queries)
        return [(record, answered) for record, some in zip(asking, answers, strict=True) for answered in some]

    async def _post(self, record: Record, answered: Answered, outbox: Outbox) -> None:
        publisher, names = self.publisher, self.publisher.names
        reply, reply_to, own_key = answered
        try:
            await publisher.add_topics([reply_to] if reply_to else [])
        except SettingsError as error:
            reply, reply_to = ErrorReply(reply.query_id, reply.kind, Failure("invalid", f"replyTo: {error}")), None
        headers = [
            (name, value[:_CORRELATION_BYTES]) for name, value in record.headers if name == CORRELATION_HEADER and value
        ][:1]

        keys = {reply_to: reply.query_id} if reply_to else {}
        if reply.kind == "recommend":
            keys[names.recommendations] = own_key or reply.query_id
        # gesa's own clients listen only here and on the recommendations.
        if (reply.error or reply.kind != "recommend") and (headers or not reply_to):
            keys[names.answers] = reply.query_id

        value = encode(reply)
        if not all(publisher.fits(topic, (key.encode(), value, headers, None)) for topic, key in keys.items()):
            failure = Failure("too_large", f"the reply has {len(value):,} bytes, more than Kafka takes; ask for less")
            value = encode(ErrorReply(reply.query_id, reply.kind, failure))
        for topic, key in keys.items():
            outbox[publisher.partition_for(topic, key.encode())].append((key.encode(), value, headers, None))

    async def _every(self, seconds: float, work: Callable[[], Awaitable[None]]) -> NoReturn:
        while True:
            await asyncio.sleep(seconds)
            await self._following.wait()
            await self.retry_while_unavailable(work)

    async def _watch(self) -> None:
        """A domain is watched by the worker that gets the queries keyed by it."""
        publisher, names, mine = self.publisher, self.publisher.names, self.inbox.partitions
        if not self.flowing:
            return
        news = await self.call(
            self._queries.watcher.look,
            lambda domain: publisher.partition_for(names.queries, domain.encode())[1] in mine,
        )
        for name, leader, reply in news:
            key, outbox = reply.domain.encode(), Outbox()
            record: Outgoing = key, encode(reply), [], None
            if publisher.fits(names.recommendations, record):
                outbox[publisher.partition_for(names.recommendations, key)].append(record)
            else:
                log.error("a standing recommendation for %r is too large for %s", reply.domain, names.recommendations)
            await publisher.publish(outbox)
            await self.call(self._queries.watcher.published, name, leader)
