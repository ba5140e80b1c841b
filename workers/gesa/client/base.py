"""What the embedded and the Kafka client have in common."""

import atexit
import itertools
import logging
import multiprocessing.util
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from datetime import datetime
from pathlib import Path
from types import TracebackType
from typing import Any, Self
from weakref import WeakSet

import msgspec
from msgspec.structs import replace

from gesa.admin.backup import Offsets, check_restorable, load_backup, read_manifest, write_backup
from gesa.admin.eraser import Eraser, Extent
from gesa.admin.erasure_store import ErasureStore
from gesa.admin.loss_store import LossStore
from gesa.admin.status import Health, Status
from gesa.client.requests import (
    Candidates,
    ContextLike,
    Wire,
    expect,
    get_query,
    recommend_query,
    replay_query,
    retrieve_query,
    to_json,
)
from gesa.config.service import Config
from gesa.conversations.state import decision_of
from gesa.conversations.store import ConversationStore
from gesa.decoding import forms
from gesa.decoding.decode import InputKind
from gesa.decoding.records import LocalRecord
from gesa.errors import GesaError, Refused, Unavailable
from gesa.evaluation.evaluator import evaluate
from gesa.evaluation.report import DEFAULT_POLICIES, Advance
from gesa.files.row_ids import RowIds
from gesa.files.selection import select_episodes
from gesa.installation import Installation
from gesa.join.rows import read_episode
from gesa.join.store import JoinStore
from gesa.messages import times
from gesa.messages.base import Message, freeze
from gesa.messages.erasures import Erasure, Names, Target, target_of
from gesa.messages.evaluations import Evaluation
from gesa.messages.events import ActionEvent, Episode, Outcome, SubjectOutcome
from gesa.messages.queries import Query, Selection
from gesa.messages.rejects import Receipt, Reject
from gesa.messages.replies import GetReply, Recommendation, ReplayReply, Reply, RetrieveReply
from gesa.messages.turns import Control, LifecycleEvent, Turn
from gesa.overview.service import Overview
from gesa.settings import Settings
from gesa.stores.clickhouse import ClickHouse
from gesa.stores.hot import MemoryStore

log = logging.getLogger(__name__)

_clients: "WeakSet[Client]" = WeakSet()


class Client(ABC):
    """Use it as a context manager. It may be shared between threads."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._offsets = itertools.count(1)
        self._lock = threading.RLock()  # nothing is recorded between the last flush and the close
        self._closed = False
        self._exiting = self._is_forked = False
        _clients.add(self)
        self.listeners: set[Callable[[Recommendation], None]] = set()  # called on any thread, once `listen` has been

    def record_action(self, event: ActionEvent | Wire) -> None:
        """Not durable before `flush`. An unreadable event is kept as a reject, and raises Refused."""
        self._record("action", event)

    def record_outcome(self, event: Outcome | SubjectOutcome | Wire) -> None:
        """Not durable before `flush`. An unreadable event is kept as a reject, and raises Refused."""
        self._record("outcome", event)

    def record_turn(self, event: Turn | Control | Wire) -> None:
        """A turn or a control event. Not durable before `flush`. An unreadable one is kept, and raises Refused."""
        self._record("turn", event)

    def ask(self, query: Query | Wire) -> Reply:
        """Any query. A failure comes back as a reply with an `error`; the shorter forms raise it instead."""
        return freeze(next(self.ask_json([to_json(query)])))

    def get(self, episode_id: str, **fields: Any) -> GetReply:
        """One episode by its id, in whatever state it is."""
        return expect(GetReply, self.ask(get_query(episode_id, fields)))

    def retrieve(self, context: ContextLike, **fields: Any) -> RetrieveReply:
        """The context may be just a domain. Other fields are those of the query, in snake_case."""
        return expect(RetrieveReply, self.ask(retrieve_query(context, fields)))

    def recommend(self, context: ContextLike, candidates: Candidates = None, **fields: Any) -> Recommendation:
        """The context may be just a domain. Other fields are those of the query, in snake_case."""
        return expect(Recommendation, self.ask(recommend_query(context, candidates, fields)))

    def replay(self, goal: str, **fields: Any) -> ReplayReply:
        """Other fields are those of the query, in snake_case."""
        return expect(ReplayReply, self.ask(replay_query(goal, fields)))

    def lifecycle(self) -> Iterator[LifecycleEvent]:
        """Every stored lifecycle event, in order within each conversation."""
        chains = ConversationStore(self._cold_store().clickhouse, MemoryStore(0, 0)).every_chain()
        return (freeze(event) for chain in chains for trace in chain for event in decision_of(trace).events)

    def export(self, **filters: Any) -> Iterator[Episode]:
        """The current complete episodes, by scope, domain and time. The filters are the fields of a Selection."""
        return (freeze(read_episode(body)) for body in self.export_json(selection_of(filters)))

    def export_json(self, selection: Selection | None = None) -> Iterator[bytes]:
        """As `export`, without decoding."""
        cold, _, modulus = self._installation()
        return select_episodes(cold, modulus, selection or Selection())

    def evaluate(
        self,
        domain: str | None = None,
        *,
        scope: str | None = None,
        policies: Sequence[str] = DEFAULT_POLICIES,
        advance: Advance = lambda done, total: None,
        since: datetime | str | float | None = None,
        until: datetime | str | float | None = None,
    ) -> list[Evaluation]:
        """Whether following the advice pays, for each domain of each scope, or just those named."""
        selection = selection_of({"domain": domain, "scope": scope, "since": since, "until": until})
        evaluations = evaluate(self._cold_store(), self.config.as_workers_have_it(), selection, policies, advance)
        lacking = self.config.lacking_by_domain()
        return [freeze(replace(each, warnings=(*lacking(each.domain), *each.warnings))) for each in evaluations]

    def rejects(self) -> Iterator[Reject]:
        """Every refused event that is on record."""
        return self._cold_store().rejects()

    def forget(
        self,
        *,
        episode: Names = None,
        conversation: Names = None,
        domain: Names = None,
        subject: Names = None,
        scope: Names = None,
        confirm: Callable[[Target, Extent], bool] | None = None,
    ) -> Erasure | None:
        """Erase for good, by a name or a list of them; a scope alone is all of it. None if `confirm` says no."""
        target = target_of(episode, conversation, domain, scope, subject)
        target = replace(target, unique_ids=self.config.as_workers_have_it().unique_ids)
        unread = self._await_workers()
        if confirm:
            extent = Eraser(self._installation()).survey(target)
            if not extent.is_empty and not confirm(target, extent):
                return None
        erasure = self._forget(target)
        if unread and target.kind != "episode":
            raise Unavailable(
                f"what was stored is erased, but {unread:,} records in Kafka are unread, and may hold more; "
                "start the workers, and forget it again"
            )
        return erasure

    def erasures(self) -> list[Erasure]:
        """The record of what was erased."""
        return ErasureStore(self._cold_store().clickhouse).history()

    def backup(self, folder: str | os.PathLike[str]) -> None:
        """Into a new or empty folder."""
        offsets = self._note_offsets()
        write_backup(self._cold_store().clickhouse, Path(folder), offsets)

    def restore(self, folder: str | os.PathLike[str]) -> None:
        """Into an empty store, with no worker running. The client is closed afterwards."""
        manifest, clickhouse = read_manifest(Path(folder)), self._cold_store().clickhouse
        check_restorable(clickhouse)
        self._rewind(manifest.offsets)
        load_backup(clickhouse, Path(folder), manifest)
        self.close()

    @property
    @abstractmethod
    def config(self) -> Config:
        """The settings that are kept in the installation: `show`, `set`, `unset`, `apply` and `history`."""

    @abstractmethod
    def record_json(self, kind: InputKind, records: Sequence[LocalRecord]) -> Receipt:
        """Record events that are JSON already."""

    @abstractmethod
    def ask_json(self, queries: Sequence[bytes]) -> Iterator[Reply]:
        """One reply for each query, in order."""

    @abstractmethod
    def flush(self) -> None:
        """Return once all that was recorded is durable."""

    @abstractmethod
    def status(self) -> Status:
        """Counts of the whole store, and how much input is still unread."""

    def ask_later(self, query: bytes, threads: Executor) -> "Future[Reply]":
        """For the asyncio client. It takes one of the threads if the transport has no loop of its own."""
        return threads.submit(lambda: next(self.ask_json([query])))

    @abstractmethod
    def listen(self) -> None:
        """From now on, tell the listeners of every recommendation."""

    @abstractmethod
    def follow_listeners(self) -> None:
        """As `listen`, without waiting, and only for as long as there are listeners. Call it when they change."""

    def claim_rows(self, ids: RowIds, file_name: str) -> None:
        """For `gesa import`: tell this file's rows from equal ones of other files."""
        ids.claim(self._cold_store().clickhouse, file_name)

    def clickhouse(self) -> ClickHouse:
        """For a feature that has a table of its own."""
        return self._cold_store().clickhouse

    def overview(self) -> Overview:
        """The dashboard's views."""
        return Overview(self._installation(), self.config.as_workers_have_it())

    def health(self) -> Health:
        """How far each role is behind, and what input was lost. Unlike `status`, it counts nothing in the store."""
        return Health([], LossStore(self._cold_store()).all())

    def close(self) -> None:
        """Flushes first. Closing again does nothing."""
        with self._lock:
            if not self._closed:
                try:
                    self.flush()
                finally:
                    self._closed = True
                    atexit.unregister(self._at_exit)
                    self._at_exit.cancel()
                    self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close()

    @abstractmethod
    def _cold_store(self) -> JoinStore:
        """With all that was recorded in view, as far as this client can see to that."""

    @abstractmethod
    def _installation(self) -> Installation: ...

    @abstractmethod
    def _await_workers(self) -> int:
        """Until what has been sent is stored, or clearly no worker is storing it. Returns how much is unread."""

    @abstractmethod
    def _forget(self, target: Target) -> Erasure: ...

    @abstractmethod
    def _release(self) -> None: ...

    def _note_offsets(self) -> Offsets:
        return []

    def _rewind(self, offsets: Offsets) -> None:  # noqa: B027 - an embedded store has no input to read again
        pass

    def _tell_listeners(self, reply: Reply) -> None:
        if isinstance(reply, Recommendation):
            for listener in tuple(self.listeners):
                listener(reply)

    def _flush_at_exit(self) -> None:
        """Call it last when opening, so that this runs before the libraries' own clean-up.

        A Finalize also runs in a process of `multiprocessing`, which skips atexit, and never in a forked child.
        """
        self._at_exit = multiprocessing.util.Finalize(None, self._last_flush, exitpriority=0)
        atexit.register(self._at_exit)

    def _last_flush(self) -> None:
        """From here on, a later exit handler that records gets it flushed at once, or an error."""
        self._exiting = True
        try:
            self.flush()
        except (GesaError, OSError) as error:
            log.error("events that were recorded but not flushed are lost: %s", error)

    def _check_open(self) -> None:
        if self._closed:
            raise GesaError("this client is closed")
        if self._is_forked:
            with self._lock:
                if self._is_forked:
                    self._start()
                    self._is_forked = False
                    self._flush_at_exit()

    @abstractmethod
    def _start(self) -> None:
        """Makes its buffers and threads. A forked child does so anew, and leaves what was buffered to the parent."""

    def _disown(self) -> None:  # noqa: B027
        """In a forked child, at once: lets go of what is the parent's."""

    def _record(self, kind: InputKind, event: Message | Wire) -> None:
        rejects = self._buffer(kind, LocalRecord(next(self._offsets), times.now() // 1000, to_json(event)))
        if self._exiting:
            self.flush()
        for reject in rejects:
            raise Refused(reject.reason, reject.message)

    def _buffer(self, kind: InputKind, record: LocalRecord) -> list[Reject]:
        """Like `record_json`, but conflicts are found only later."""
        return self.record_json(kind, [record]).rejects


def _after_fork() -> None:
    for client in _clients:
        client._lock, client._is_forked = threading.RLock(), True
        client.listeners = set()
        client._disown()


os.register_at_fork(after_in_child=_after_fork)


def selection_of(filters: Wire) -> Selection:
    """Raises Refused."""
    return forms.read(msgspec.json.decode(to_json(filters)), Selection)
