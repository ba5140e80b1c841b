"""The client of an embedded store. It holds the folder itself if nobody else does."""

import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from gesa.admin.backup import check_restorable, load_backup, read_manifest
from gesa.admin.status import Status, read_status
from gesa.client.base import Client
from gesa.client.screening import screen, warn_of
from gesa.config.service import EMBEDDED, Config
from gesa.decoding.decode import InputKind
from gesa.decoding.records import Input, LocalRecord, local_input
from gesa.embedded.folder import NoEngine, store_folder, take
from gesa.embedded.guest import Guest, HostGone
from gesa.embedded.host import Host
from gesa.embedded.session import Session
from gesa.errors import GesaError, StoreError
from gesa.installation import Installation
from gesa.join.store import JoinStore
from gesa.messages.erasures import Erasure, Target
from gesa.messages.rejects import Receipt, Reject
from gesa.messages.replies import Reply
from gesa.processes import keep_untouched
from gesa.settings import Settings
from gesa.stores.clickhouse import ClickHouse, Parameters
from gesa.stores.hot import MemoryStore
from gesa.stores.native import Row

log = logging.getLogger(__name__)

_FLUSH_SECONDS = 2
_BUFFER_BYTES = 1_000_000
_LOOK_SECONDS = 0.02


class EmbeddedClient(Client):
    """It keeps what it has sent to another process until that is flushed, to send it again to the next holder."""

    _unflushed: list[Sequence[Input]]

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._folder = store_folder(settings)
        self._clickhouse = _Forwarded(self, str(self._folder / "clickhouse"))
        self._host: Host | None = None
        self._session: Session | Guest | None = None
        self._start()
        try:
            self.migrated, warnings = self._call("opening")
        except BaseException:
            self._closed = True
            self._release()
            raise
        for sentence in warnings:
            log.warning("%s", sentence)
        self._flush_at_exit()

    @cached_property
    def config(self) -> Config:
        config = Config(self._clickhouse, self.settings)
        config.note_start(EMBEDDED)
        return config

    def record_json(self, kind: InputKind, records: Sequence[LocalRecord]) -> Receipt:
        with self._lock:
            self._join_buffered()
            return self._join([local_input(kind, records, self.settings.prefix)])

    def ask_json(self, queries: Sequence[bytes]) -> Iterator[Reply]:
        for query in queries:
            with self._lock:
                self._join_buffered()
                reply: Reply = self._call("answer", query)
                session = self._session
            if isinstance(session, Session):
                session.tell(reply)
            elif not self._is_listening:
                self._tell_listeners(reply)
            yield reply

    def flush(self) -> None:
        with self._lock:
            self._join_buffered()
            if self._unflushed or isinstance(self._session, Session):
                self._call("flush")
                self._unflushed = []

    def status(self) -> Status:
        return read_status(self._cold_store(), lag=0)

    def listen(self) -> None:
        self._follow(is_listening=True)

    def follow_listeners(self) -> None:
        with suppress(GesaError):  # it is closed
            self._follow(is_listening=bool(self.listeners))

    def backup(self, folder: str | os.PathLike[str]) -> None:
        self.flush()
        self._call("backup", Path(folder).absolute())

    def restore(self, folder: str | os.PathLike[str]) -> None:
        with self._lock:
            manifest = read_manifest(Path(folder))
            self._cold_store()
            if not (self._host and isinstance(self._session, Session)) or self._host.guests:
                raise StoreError(f"a restore needs {self._folder.parent} to itself; close every other client")
            check_restorable(clickhouse := self._session.store.cold.clickhouse)
            self._host.stop_serving()
            load_backup(clickhouse, Path(folder), manifest)
            self.close()

    def _start(self) -> None:
        self._closing = threading.Event()
        self._attaching = threading.RLock()
        self._buffered: list[Input] = []
        self._buffered_bytes = 0
        self._refused_at_once: set[int] = set()  # offsets of buffered events
        self._unflushed = []
        self._is_listening = False
        threading.Thread(target=self._flush_now_and_then, name="gesa-background", daemon=True).start()

    def _disown(self) -> None:
        keep_untouched(self._host, self._session)
        for each in self._host, self._session:
            if isinstance(each, Host | Guest):
                each.disown()
        self._host = self._session = None

    def _flush_now_and_then(self) -> None:
        closing = self._closing
        while not closing.wait(_FLUSH_SECONDS):
            try:
                with self._lock:
                    if not (self._closed or closing.is_set()):
                        self.flush()
            except GesaError as error:
                log.warning("work in the background failed, and will be tried again: %s", error)

    def _last_flush(self) -> None:
        super()._last_flush()
        if self._host:
            self._host.stop_serving()  # no guest's call may run while the engine is torn down

    def _call(self, name: str, *arguments: Any, **keywords: Any) -> Any:
        """A Session's method, on whoever holds the store by then."""
        while True:
            session = self._attached()
            if isinstance(session, Session):
                return getattr(session, name)(*arguments, **keywords)
            try:
                return session.call(name, *arguments, **keywords)
            except HostGone:
                with self._attaching:
                    session.close()
                    self._session = None if self._session is session else self._session

    def _attached(self) -> Session | Guest:
        self._check_open()
        with self._attaching:
            deadline, helper = time.monotonic() + self.settings.timeout, None
            while self._session is None:
                with suppress(HostGone):
                    try:
                        self._session = self._caught_up(self._attach())
                    except NoEngine:
                        helper = helper if helper and helper.poll() is None else _start_host(self._folder)
                if self._session is None and time.monotonic() > deadline:
                    raise StoreError(
                        f"another process has the store in {self._folder.parent} open, and does not share it; "
                        "close it there, or upgrade gesa there"
                    )
                time.sleep(0 if self._session else _LOOK_SECONDS)
            return self._session

    def _attach(self) -> Session | Guest:
        with suppress(HostGone):
            return Guest(self._folder, self.settings)
        if self._host is None:
            if not (held := take(self._folder)):
                raise HostGone
            self._host = Host(self._folder, held)
        try:
            session = self._host.session(self.settings)
        except BaseException:
            self._host.close()
            self._host = None
            raise
        session.view.listeners[self._tell_listeners] = lambda: bool(self.listeners)
        self._host.start_serving()
        return session

    def _caught_up(self, session: Session | Guest) -> Session | Guest:
        for inputs in tuple(self._unflushed):
            if isinstance(session, Session):
                session.join(inputs)
            else:
                session.call("join", inputs)
        if self._is_listening and isinstance(session, Guest):
            session.listen(self._tell_listeners, self._reattach)
        return session

    def _follow(self, *, is_listening: bool) -> None:
        self._check_open()
        with self._attaching:
            self._is_listening = is_listening
            try:
                if isinstance(session := self._attached(), Guest):
                    session.listen(self._tell_listeners if is_listening else None, self._reattach)
            except HostGone:
                self._call("flush")

    def _reattach(self) -> None:
        try:
            self._call("flush")
        except GesaError as error:
            log.log(logging.DEBUG if self._closed else logging.WARNING, "cannot listen any more: %s", error)

    def _buffer(self, kind: InputKind, record: LocalRecord) -> list[Reject]:
        """A lookup costs much the same for one id as for a thousand, so events are joined together."""
        rejects = screen(kind, [record], self.settings).rejects
        with self._lock:
            self._check_open()
            if rejects:
                self._refused_at_once.add(record.offset)
            self._buffered.append(local_input(kind, [record], self.settings.prefix))
            self._buffered_bytes += len(record.value or b"")
            if self._buffered_bytes > _BUFFER_BYTES:
                self._join_buffered()
        return [reject for _, reject in rejects]

    def _join_buffered(self) -> None:
        self._check_open()
        if self._buffered:
            receipt = self._join(self._buffered)
            warn_of([each for each in receipt.rejects if each.offset not in self._refused_at_once], receipt.erased)
            self._buffered, self._buffered_bytes, self._refused_at_once = [], 0, set()

    def _join(self, inputs: Sequence[Input]) -> Receipt:
        with self._attaching:  # so that no other thread meets a new holder before these are noted
            receipt: Receipt = self._call("join", inputs)
            if isinstance(self._session, Guest):
                self._unflushed.append(inputs)
        return receipt

    def _cold_store(self) -> JoinStore:
        return self._installation().cold

    def _installation(self) -> Installation:
        with self._lock:
            self._join_buffered()
            return Installation(JoinStore(self._clickhouse), MemoryStore(0, 0), self._call("settle"))

    def _await_workers(self) -> int:
        self.flush()
        return 0

    def _forget(self, target: Target) -> Erasure:
        erasure: Erasure = self._call("forget", target)
        return erasure

    def _release(self) -> None:
        self._closing.set()
        with self._attaching:
            if isinstance(self._session, Guest):
                self._session.close()
            if self._host:
                self._host.close()


class _Forwarded(ClickHouse):
    """The engine, wherever it is open."""

    def __init__(self, client: EmbeddedClient, address: str) -> None:
        super().__init__(client.settings.prefix, address, None)
        self._owner = client

    def command(self, sql: str) -> None:
        self._owner._call("sql", "command", sql)

    def select(self, sql: str, parameters: Parameters = None, *, patient: bool = False) -> Sequence[Sequence[Any]]:
        columns: Sequence[Sequence[Any]] = self._owner._call("sql", "select", sql, parameters)
        return columns

    def dump(self, table: str) -> Iterator[bytes]:
        yield self.raw(f"SELECT * FROM $db.{table}", "Native")

    def _connect(self, *, patient: bool) -> NoReturn:
        raise StoreError("only the process that holds the store can do this")

    def raw(self, sql: str, format: str, parameters: Parameters = None) -> bytes:
        return bytes(self._owner._call("sql", "raw", sql, format, parameters))

    def insert(self, table: str, types: Mapping[str, str], rows: Sequence[Row]) -> None:
        self._owner._call("sql", "insert", table, types, rows)


def _start_host(folder: Path) -> "subprocess.Popen[bytes]":
    """In a session of its own, as it may go on serving others."""
    nowhere = subprocess.DEVNULL
    command = [sys.executable, "-P", "-m", "gesa.embedded.host", str(folder)]
    helper = subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere, start_new_session=True)
    threading.Thread(target=helper.wait, daemon=True).start()
    return helper
