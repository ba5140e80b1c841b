"""Thread pools of which no tenant can take more than a share."""

import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")

_Task = tuple[Future[Any], Callable[[], Any]]


class FairPool:
    """A scope's tasks start in order. When every thread is busy, the scopes take turns."""

    def __init__(self, name: str, threads: int, share: int, on_done: Callable[[], object] = lambda: None) -> None:
        self._pool, self._share, self._on_done = ThreadPoolExecutor(threads, name), share, on_done
        self._lock = threading.Lock()
        self._admitted = Counter[str]()
        self._waiting: defaultdict[str, deque[_Task]] = defaultdict(deque)

    def of(self, scope: str) -> Executor:
        return _Share(self, scope)

    def submit(self, scope: str, work: Callable[[], T]) -> Future[T]:
        future = Future[T]()
        with self._lock:
            self._waiting[scope].append((future, work))
            self._admit(scope)
        return future

    def _admit(self, scope: str) -> None:
        if self._waiting[scope] and self._admitted[scope] < self._share:
            self._admitted[scope] += 1
            self._pool.submit(self._run, scope, self._waiting[scope].popleft())
        if not self._admitted[scope]:
            del self._waiting[scope], self._admitted[scope]

    def _run(self, scope: str, task: _Task) -> None:
        future, work = task
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)
        with self._lock:
            self._admitted[scope] -= 1
            self._admit(scope)
        self._on_done()


class _Share(Executor):
    def __init__(self, pool: FairPool, scope: str) -> None:
        self._pool, self._scope = pool, scope

    def submit(self, fn: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        return self._pool.submit(self._scope, partial(fn, *arguments, **keywords))


class Background:
    """A query worker's threads. Each kind of work has its own, so that a store that hangs holds up no fit."""

    def __init__(self, on_read: Callable[[], object] = lambda: None) -> None:
        self.loading = FairPool("load", 16, 4)  # for queries whose domain is not in memory
        self.answering = FairPool("answer", 16, 4)  # for the other queries that take long
        self.filling = FairPool("fill", 4, 1, on_read)  # for the rest of a domain that answers already
        self.refitting = FairPool("fit", 4, 1)
