"""The blocking client for an installation on Kafka."""

import asyncio
import logging
import threading
import time
import uuid
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar

from gesa.admin.backup import Offsets
from gesa.admin.eraser import OVERLAP_SECONDS, Eraser
from gesa.admin.loss_store import LossStore
from gesa.admin.offsets import note_offsets, rewind
from gesa.admin.status import Health, RoleHealth, Status, read_status
from gesa.client.base import Client
from gesa.client.screening import screen
from gesa.client.session import Session
from gesa.config.service import Config
from gesa.decoding.decode import InputKind
from gesa.decoding.limits import check_size
from gesa.decoding.records import LocalRecord
from gesa.errors import GesaError, Refused, SettingsError, StoreError
from gesa.installation import Installation, connect_cold_store, migrate_store, open_hot_store
from gesa.join.ownership import partitions
from gesa.join.store import JoinStore
from gesa.kafka.keys import query_key
from gesa.kafka.progress import await_workers, progress_of
from gesa.kafka.publisher import Outbox, Outgoing
from gesa.kafka.topics import inputs_of, roles_of
from gesa.kafka.wire import pack_erasure, pack_rejects
from gesa.messages import times
from gesa.messages.erasures import Erasure, Target
from gesa.messages.losses import Loss
from gesa.messages.rejects import Origin, Receipt, Reject
from gesa.messages.replies import Reply, read_reply
from gesa.processes import keep_untouched
from gesa.query.service import refuse_query
from gesa.settings import Settings
from gesa.stores.hot import MemoryStore
from gesa.stores.meta import settle_modulus

log = logging.getLogger(__name__)

T = TypeVar("T")

_LINGER_SECONDS = 0.05
_MOST_WAITING_BYTES = 8_000_000


class _Resolver(ThreadPoolExecutor):
    """Looks host names up in place once Python is exiting, when the last flush may still need a connection."""

    def submit(self, fn: Callable[..., T], /, *arguments: Any, **keywords: Any) -> "Future[T]":
        with suppress(RuntimeError):
            return super().submit(fn, *arguments, **keywords)
        done = Future[T]()
        done.set_result(fn(*arguments, **keywords))
        return done


class KafkaClient(Client):
    """Recorded events are sent in the background within moments, and kept until Kafka has acknowledged them."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        settings.require("kafka")
        self._start()
        self._flush_at_exit()

    def _start(self) -> None:
        self._session = Session(self.settings, self._overhear)
        self._publisher = self._session.publisher
        self._waiting: list[tuple[str, int, Outgoing]] = []
        self._waiting_bytes = 0
        self._handover = threading.Lock()  # of events and work to the loop
        self._stopping = self._is_listening = False
        self._running: set[Future[Any]] = set()
        self._sending = asyncio.Lock()
        self._loop = asyncio.SelectorEventLoop()
        self._loop.set_default_executor(_Resolver())
        self._thread = threading.Thread(target=self._loop.run_forever, name="gesa-client", daemon=True)
        self._thread.start()
        self._submit(self._send_now_and_then())
        try:
            self._run(self._publisher.start())
        except BaseException:
            self._release()
            raise

    def _disown(self) -> None:
        vars(self).pop("_cold", None)
        vars(self).pop("config", None)
        keep_untouched(self._loop, self._session)

    def record_json(self, kind: InputKind, records: Sequence[LocalRecord]) -> Receipt:
        self._check_open()
        if self._waiting_bytes > _MOST_WAITING_BYTES:
            self.flush()
        topic = self._publisher.names.of(kind)
        events, rejects = screen(kind, records, self.settings)
        numbers = partitions([key for key, _, _ in events], self._publisher.topics[topic].partitions).tolist()
        outgoing: list[tuple[str, int, Outgoing]] = [
            (topic, number, (key, body, [], at // 1000))
            for number, (key, body, at) in zip(numbers, events, strict=True)
        ]
        # What is refused is sent all the same, for a worker to keep as a reject.
        for origin, reject in rejects:
            record: Outgoing = (reject.episode_id or "").encode() or None, origin.original, [], None
            if self._publisher.fits(topic, record):
                outgoing.append((*self._publisher.partition_for(topic, record[0]), record))
            else:
                self._keep_oversized(origin, reject)
        with self._lock, self._handover:
            self._check_open()
            self._waiting += outgoing
            self._waiting_bytes += sum(len(record[1] or b"") for _, _, record in outgoing)
        return Receipt([reject for _, reject in rejects])

    def ask_json(self, queries: Sequence[bytes]) -> Iterator[Reply]:
        self._check_open()
        return iter(self._run(self._ask(queries)))

    def ask_later(self, query: bytes, threads: Executor) -> "Future[Reply]":
        async def ask() -> Reply:
            return (await self._ask([query]))[0]

        self._check_open()
        return self._submit(ask())

    def listen(self) -> None:
        self._check_open()
        self._is_listening = True
        self._run(self._session.recommendations.start())

    def follow_listeners(self) -> None:
        async def follow(since: int) -> None:
            reader = self._session.recommendations
            while self.listeners:
                try:
                    reader.since = since
                    await reader.start()
                    reader.since = None
                    return
                except GesaError as error:
                    log.warning("cannot listen yet: %s", error)
                    await asyncio.sleep(1)
            if not self._is_listening:
                await reader.stop()

        with suppress(GesaError):  # it is closed
            self._check_open()
            self._submit(follow(times.now() // 1000))

    def flush(self) -> None:
        self._check_open()
        self._run(self._send())

    def status(self) -> Status:
        self._check_open()
        # The lag is read before the counts, so that 0 means that they are whole.
        return read_status(
            self._cold, *self._run(self._unread(self.config.as_workers_have_it(), LossStore(self._cold).topic_ids()))
        )

    def health(self) -> Health:
        self._check_open()
        settings, losses = self.config.as_workers_have_it(), LossStore(self._cold)
        topic_ids, unnoted = losses.topic_ids(), list[Loss]()

        async def look(role: str) -> RoleHealth:
            async with progress_of(role, settings) as progress:
                committed, ends = await progress.committed(), await progress.ends()
                lags: dict[str, Any] = dict.fromkeys(inputs_of(role, settings)) | {each.topic: 0 for each in ends}
                for partition, lag in (await progress.lags(committed, ends)).items():
                    lags[partition.topic] += lag
                unnoted.extend([] if role == "query" else await progress.losses(topic_ids))
                return RoleHealth(role, await progress.members(), lags)

        async def look_at_all() -> list[RoleHealth]:
            return await asyncio.gather(*map(look, roles_of(settings)))

        return Health(self._run(look_at_all()), losses.all(unnoted))

    @cached_property
    def config(self) -> Config:
        return Config(self._cold.clickhouse, self.settings)

    @cached_property
    def _cold(self) -> JoinStore:
        cold = connect_cold_store(self.settings)
        migrate_store(cold.clickhouse)
        return cold

    @cached_property
    def _modulus(self) -> int:
        return settle_modulus(self._cold.clickhouse, self._publisher.input_partitions)

    def _cold_store(self) -> JoinStore:
        return self._cold

    def _installation(self) -> Installation:
        return Installation(self._cold, MemoryStore(0, 0), self._modulus)

    def _await_workers(self) -> int:
        self.flush()
        return self._run(await_workers(self.config.as_workers_have_it()))

    def _forget(self, target: Target) -> Erasure:
        return Eraser(self._installation()._replace(hot=open_hot_store(self.settings))).forget(
            target,
            lambda: time.sleep(OVERLAP_SECONDS),
            lambda scopes: self._run(self._publisher.publish(pack_erasure(scopes, self._publisher))),
        )

    def _note_offsets(self) -> Offsets:
        self._check_open()
        return self._run(note_offsets(self.settings))

    def _rewind(self, offsets: Offsets) -> None:
        self._check_open()
        self._run(rewind(self.settings, offsets))

    def _release(self) -> None:
        with self._handover:
            self._stopping = True
        asyncio.run_coroutine_threadsafe(self._wind_up(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        if "_cold" in vars(self):
            self._cold.clickhouse.close()

    async def _wind_up(self) -> None:
        """Other threads' calls are ended too, or they would wait for ever on a loop that has stopped."""
        for work in list(self._running):
            work.cancel()
        await self._session.close()

    def _submit(self, work: Coroutine[Any, Any, T]) -> "Future[T]":
        with self._handover:
            if self._stopping:
                work.close()
                raise GesaError("this client is closed")
            self._running.add(future := asyncio.run_coroutine_threadsafe(work, self._loop))
        future.add_done_callback(self._running.discard)
        return future

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            return self._submit(work).result()
        except CancelledError:
            raise GesaError("this client is closed") from None

    def _keep_oversized(self, origin: Origin, reject: Reject) -> None:
        """Kafka would not take it to a worker."""
        try:
            kept, outbox = self._cold.keep_rejects([(origin, reject)]), Outbox()
            pack_rejects(kept, self._publisher, outbox)
            self._run(self._publisher.publish(outbox))
        except (SettingsError, StoreError) as error:  # this client may only write events
            log.warning("an event is too large for Kafka, and its reject cannot be kept or published: %s", error)

    async def _ask(self, queries: Sequence[bytes]) -> list[Reply]:
        refused = {}
        most = min(self.settings.limits.event_bytes, self._publisher.topics[self._publisher.names.queries].max_bytes)
        for number, query in enumerate(queries):
            try:
                check_size("the query", len(query), most, "bytes")
            except Refused as refusal:
                refused[number] = refuse_query(query, str(uuid.uuid4()), refusal)
        sent = [(query_key(query), query) for number, query in enumerate(queries) if number not in refused]
        replies = iter(await self._session.ask(sent))
        return [refused.get(number) or next(replies) for number in range(len(queries))]

    def _overhear(self, json: bytes) -> None:
        if self.listeners:
            with suppress(ValueError, KeyError, TypeError):  # a record that gesa did not write
                self._tell_listeners(read_reply(json))

    async def _unread(self, settings: Settings, topic_ids: Mapping[tuple[str, int], str]) -> tuple[int, list[Loss]]:
        await self._send()
        lag, losses = 0, []
        for role in ["sources"] * bool(settings.sources) + ["conversations", "join"]:  # as they feed each other
            async with progress_of(role, settings) as progress:
                lag += await progress.lag()
                losses += await progress.losses(topic_ids)
        return lag, losses

    async def _send(self) -> None:
        async with self._sending:
            with self._handover:
                sent, nbytes = list(self._waiting), self._waiting_bytes
            outbox = Outbox()
            for topic, partition, record in sent:
                outbox[topic, partition].append(record)
            await self._publisher.publish(outbox)
            with self._handover:
                del self._waiting[: len(sent)]
                self._waiting_bytes -= nbytes

    async def _send_now_and_then(self) -> None:
        while True:
            await asyncio.sleep(_LINGER_SECONDS)
            if self._waiting:
                try:
                    await self._send()
                except GesaError as error:
                    log.warning("%d events wait to be sent: %s", len(self._waiting), error)
                    await asyncio.sleep(1)
