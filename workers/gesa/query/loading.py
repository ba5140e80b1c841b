"""Reads a domain into its index, newest first, a stretch at a time."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, TypeVar

from gesa.errors import GesaError
from gesa.join.rows import EpisodeRow
from gesa.policies.annealing import AnnealingPolicy
from gesa.retrieval.index import Block
from gesa.retrieval.store import DomainStore, Position

T = TypeVar("T")

STRETCH_ROWS = 16_384
_LARGE = 100_000  # rows; a smaller domain is whole before it recommends anything
_FIRST_THREADS = 4
_REST_SECONDS = 0.5


class Threads(ThreadPoolExecutor):
    """Calls `on_done` after each piece of work, on any thread."""

    def __init__(self, count: int, name: str, on_done: Callable[[], object]) -> None:
        super().__init__(count, name)
        self._on_done = on_done

    def submit(self, fn: Callable[..., T], /, *arguments: Any, **keywords: Any) -> "Future[T]":
        future = super().submit(fn, *arguments, **keywords)
        future.add_done_callback(lambda _: self._on_done())
        return future


class Loaders:
    """What a query waits for does not queue behind what only fills a large domain up."""

    def __init__(self, on_done: Callable[[], object]) -> None:
        self.awaited = Threads(_FIRST_THREADS, "load", on_done)
        self.remaining = Threads(1, "fill", on_done)


class Load:
    """Of one domain, until its index is whole. Only the reading is done on other threads."""

    def __init__(self, policy: AnnealingPolicy, store: DomainStore) -> None:
        self.is_large = False
        self._policy, self._store = policy, store
        self._reading: Future[list[Block]] | None = None
        self._missed: list[EpisodeRow] = []
        self.failure: GesaError | None = None  # of the last read on another thread, until the next begins
        self.failed_at = -math.inf

    def note(self, rows: Sequence[EpisodeRow]) -> None:
        """The read that is under way may be too early for these."""
        if self._reading:
            blocks = self._policy.index.blocks
            self._missed += [row for row in rows if not blocks or (row.timestamp, row.id) < blocks[0].start]

    def advance(self, threads: Executor | None) -> None:
        """Takes the stretch that has been read, and begins the next. Without threads, it waits for one stretch."""
        index = self._policy.index
        if self._reading and (threads is None or self._reading.done()):
            reading, missed, self._reading, self._missed = self._reading, self._missed, None, []
            if isinstance(error := reading.exception(), GesaError):
                self.failure, self.failed_at = error, time.monotonic()
                return
            self._policy.prepend(reading.result())
            self._policy.learn(missed)
        elif threads is None:
            self._policy.prepend(self._read(index.blocks[0].start if index.blocks else None))
        if threads and not (self._reading or index.is_whole or time.monotonic() < self.failed_at + _REST_SECONDS):
            self.failure = None
            self._reading = threads.submit(self._read, index.blocks[0].start if index.blocks else None)

    def complete(self, rows: Sequence[EpisodeRow]) -> None:
        """With all of the domain's rows, which were read together with other domains'. Nothing may be loaded yet."""
        self._reading, self._missed = None, []
        self._policy.prepend(self._policy.index.make_blocks([rows], None))

    def _read(self, end: Position | None) -> list[Block]:
        if end is None:
            if (rows := self._store.few()) is not None:
                return self._policy.index.make_blocks([rows], None)
            self.is_large = self._store.size() > _LARGE
        start = self._store.position_before(end, STRETCH_ROWS)
        return self._policy.index.make_blocks(self._store.pages(start, end), start)
