"""The whole of gesa in this process, on a folder."""

import logging
import math
import os
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path

from gesa.admin.eraser import Eraser
from gesa.admin.retention import Retention
from gesa.admin.status import Status, read_status
from gesa.client.base import Client
from gesa.client.screening import local_input, screen
from gesa.config.service import EMBEDDED, Config
from gesa.conversations.stitcher import Stitched, Stitcher
from gesa.decoding.decode import InputKind
from gesa.decoding.records import Input, LocalRecord
from gesa.errors import GesaError, StoreError
from gesa.installation import Installation
from gesa.join.buffered_store import BufferedStore
from gesa.join.joiner import Joined, Joiner
from gesa.join.reviser import Reviser
from gesa.join.store import JoinStore
from gesa.join.sweeper import Sweeper
from gesa.meaning.embedder import Embedder
from gesa.messages import times
from gesa.messages.erasures import Erasure, Target
from gesa.messages.rejects import Receipt, Reject
from gesa.messages.replies import Reply
from gesa.query.service import QueryService
from gesa.settings import Settings
from gesa.stores.clickhouse import ClickHouse
from gesa.stores.hot import MemoryStore
from gesa.stores.meta import is_half_restored, settle_modulus
from gesa.stores.migrate import migrate

log = logging.getLogger(__name__)

_FLUSH_SECONDS = 2
_TENDING_SECONDS = 0.5
_HOT_BYTES = 32_000_000
_BUFFER_BYTES = 1_000_000
_ONLY_OWNER = (0,)

_engine_in_use = threading.Lock()  # chDB serves one folder in a process


class EmbeddedClient(Client):
    """The services and the write buffer are touched only under the lock. Long reads go past them, to the engine."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._closing = threading.Event()
        self._buffered: list[Input] = []
        self._buffered_bytes = 0
        self._refused_at_once: set[int] = set()  # offsets of buffered events
        folder = store_folder(settings)
        with ExitStack() as resources:
            clickhouse = _open_engine(folder, settings.prefix, resources)
            self.migrated = migrate(clickhouse)
            self._cold = BufferedStore(clickhouse, folder / f"{settings.prefix}.journal")
            if is_half_restored(self._cold.clickhouse):
                raise StoreError(f"a restore into {folder.parent} was cut short; restore again, into a new folder")
            hot = MemoryStore(settings.hot_ttl, _HOT_BYTES)
            stores = self._stores = Installation(self._cold, hot, settle_modulus(self._cold.clickhouse, proposed=1))
            self._config = Config(clickhouse, settings)
            self._config.note_start(EMBEDDED)
            settings = self._config.current()
            for sentence in self._config.lacking():
                log.warning("%s", sentence)
            self._joiner = Joiner(settings, *stores)
            self._sweeper, self._reviser = Sweeper(self._joiner), Reviser(self._joiner)
            self._retention = Retention(stores, lambda: None, lambda scopes: self._queries.drop())
            self._sweeper.adopt_settings()
            embedder = Embedder(settings.embedding_model)
            self._stitcher = Stitcher(settings, stores, embedder)
            self._queries = QueryService(settings, stores, embedder)
            self._resources = resources.pop_all()
        chores = [(_FLUSH_SECONDS, self.flush), (_TENDING_SECONDS, self._tend), (settings.watch_interval, self._watch)]
        for chore in chores:
            threading.Thread(target=self._every, args=chore, name="gesa-background", daemon=True).start()
        self._flush_at_exit()

    @property
    def config(self) -> Config:
        return self._config

    def record_json(self, kind: InputKind, records: Sequence[LocalRecord]) -> Receipt:
        with self._lock:
            self._join_buffered()
            return self._join([local_input(kind, records, self.settings)])

    def ask_json(self, queries: Sequence[bytes]) -> Iterator[Reply]:
        for query in queries:
            with self._lock:
                self._keep_deadlines()
                reply = self._queries.answer_record(query, str(uuid.uuid4()))[0].reply
            self._tell_listeners(reply)
            yield reply

    def flush(self) -> None:
        with self._lock:
            self._join_buffered()
            self._cold.flush()

    def status(self) -> Status:
        return read_status(self._cold_store(), lag=0)

    def backup(self, folder: str | os.PathLike[str]) -> None:
        with self._lock:
            super().backup(folder)

    def restore(self, folder: str | os.PathLike[str]) -> None:
        with self._lock:
            super().restore(folder)

    def _every(self, seconds: float, work: Callable[[], None]) -> None:
        while not self._closing.wait(seconds):
            try:
                with self._lock:
                    if not self._closed:
                        work()
            except (GesaError, OSError) as error:
                log.warning("work in the background failed, and will be tried again: %s", error)

    def _tend(self) -> None:
        if threading.main_thread().is_alive():  # else no thread pool takes work
            self._queries.cache.tend()

    def _watch(self) -> None:
        """Only while somebody listens, as there is no topic to keep the news."""
        for name, leader, reply in self._queries.watcher.look(lambda domain: bool(self.listeners)):
            self._tell_listeners(reply)
            self._queries.watcher.published(name, leader)

    def _buffer(self, kind: InputKind, record: LocalRecord) -> list[Reject]:
        """A lookup costs much the same for one id as for a thousand, so events are joined together."""
        rejects = screen(kind, [record], self.settings).rejects
        with self._lock:
            self._check_open()
            if rejects:
                self._refused_at_once.add(record.offset)
            self._buffered.append(local_input(kind, [record], self.settings))
            self._buffered_bytes += len(record.value or b"")
            if self._buffered_bytes > _BUFFER_BYTES:
                self._join_buffered()
        return [reject for _, reject in rejects]

    def _join_buffered(self) -> None:
        self._check_open()
        if (settings := self._config.current(math.inf)) is not self._joiner.settings:  # only this process changes them
            self._joiner.settings = settings
            self._cold.flush()
            self._sweeper.adopt_settings()
            self._queries.configure(settings)
        if self._buffered:
            receipt = self._join(self._buffered)
            _warn_of([each for each in receipt.rejects if each.offset not in self._refused_at_once], receipt.erased)
            self._buffered, self._buffered_bytes, self._refused_at_once = [], 0, set()

    def _join(self, inputs: Sequence[Input]) -> Receipt:
        if self._cold.full:
            self._cold.flush()
        joined = self._apply(self._joiner.process([source for source in inputs if source.kind != "turn"]))
        pieces = joined + self._pass_on(self._stitcher.process([source for source in inputs if source.kind == "turn"]))
        rejects = [reject for piece in pieces for _, reject in piece.rejects]
        erased = [origin.offset for piece in pieces for origin in piece.erased]
        return Receipt(rejects, erased, sum(piece.duplicates for piece in joined))

    def _pass_on(self, pieces: Iterable[Stitched]) -> list[Joined | Stitched]:
        """Does what the topics do between the workers."""
        done: list[Joined | Stitched] = []
        for stitched in pieces:
            events: dict[InputKind, list[tuple[str, bytes]]] = {
                "action": stitched.actions,
                "outcome": stitched.outcomes,
            }
            now = times.now() // 1000
            inputs = [
                local_input(kind, [LocalRecord(0, now, body) for _, body in own], self.settings)
                for kind, own in events.items()
            ]
            done += stitched, *self._apply(self._joiner.process(inputs))
            self._cold.flush()
            self._queries.apply((), stitched.goals)
            self._retention.notice(stitched.goals)
        return done

    def _cold_store(self) -> JoinStore:
        with self._lock:
            self._keep_deadlines()
            self._cold.flush()
            return JoinStore(self._cold.clickhouse)

    def _installation(self) -> Installation:
        return self._stores._replace(cold=self._cold_store())

    def _await_workers(self) -> int:
        self.flush()
        return 0

    def _forget(self, target: Target) -> Erasure:
        with self._lock:
            self._cold_store()
            return Eraser(self._stores).forget(target, lambda: None, lambda scopes: self._queries.drop())

    def _release(self) -> None:
        self._closing.set()
        with self._resources, suppress(GesaError, OSError):  # embeddings can be made again
            self._queries.cache.backlog.save(now=True)

    def _keep_deadlines(self) -> None:
        """Only before reading: while events are being recorded, the outcomes and next turns may be yet to come."""
        self._join_buffered()
        horizon = times.now()
        while self._stitcher.has_work(_ONLY_OWNER, horizon):
            self._pass_on(self._stitcher.sweep(_ONLY_OWNER, horizon))
        for timers in self._reviser, self._sweeper:
            while timers.has_work(_ONLY_OWNER, horizon):
                self._apply(timers.sweep(_ONLY_OWNER, horizon))
        self._retention.look(self._joiner.settings)

    def _apply(self, pieces: Iterable[Joined]) -> list[Joined]:
        done = []
        for joined in pieces:
            self._queries.apply(joined.episodes + joined.notices)
            self._queries.getter.follow(joined.episodes + [row for row, _ in joined.withdrawn])
            self._retention.notice(joined.episodes + joined.notices)
            done.append(joined)
        return done


def _warn_of(rejects: Sequence[Reject], erased: Sequence[int]) -> None:
    """These are found only after the call that recorded them has returned."""
    if rejects:
        more = f" (and {len(rejects) - 1:,} more)" * (len(rejects) > 1)
        log.warning("an event was refused%s; see rejects(): %s: %s", more, rejects[0].reason, rejects[0].message)
    if erased:
        log.warning("events dropped, as their ids were erased: %d; use new ids", len(erased))


def store_folder(settings: Settings) -> Path:
    """A subfolder, as `gesa up` keeps its servers' data beside it."""
    return Path(settings.data).expanduser().resolve() / "store"


def _open_engine(folder: Path, database: str, resources: ExitStack) -> ClickHouse:
    if not find_spec("chdb"):
        raise StoreError("embedded mode needs the extra `local`: pip install '.[local]' in gesa's source folder")
    from filelock import FileLock, Timeout

    if not _engine_in_use.acquire(blocking=False):
        raise StoreError("this process has an embedded store open already, and can have only one; close it first")
    resources.callback(_engine_in_use.release)
    if "?" in str(folder):
        raise StoreError(f"the ClickHouse engine cannot open {folder.parent}, as its path holds a '?'")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        resources.enter_context(FileLock(folder / "lock", timeout=0, thread_local=False))
    except Timeout:
        raise StoreError(
            f"another process has the store in {folder.parent} open; wait for it, or share one through `gesa up`"
        ) from None
    except OSError as error:
        raise StoreError(f"cannot keep a store in {folder.parent}: {error.strerror}") from None
    clickhouse = ClickHouse.embedded(str(folder / "clickhouse"), database)
    resources.callback(clickhouse.close)
    return clickhouse
