"""For small matrices, more threads only wait for each other."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import LibController, ThreadpoolController

_lock = threading.Lock()
_before: list[tuple[LibController, int]] = []
_users = 0


@contextmanager
def one_thread() -> Iterator[None]:
    """Limits the linear algebra within it. The limit is the whole process's, so the last user to leave lifts it."""
    global _users
    with _lock:
        if not _users:
            # A lone decision comes here twice, and `ThreadpoolController.limit` would take a twentieth of its time.
            _before[:] = [(pool, count) for pool in _pools() if (count := pool.num_threads) != 1]
            for pool, _ in _before:
                pool.set_num_threads(1)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            for pool, count in () if _users else _before:
                pool.set_num_threads(count)


@cache
def _pools() -> list[LibController]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)
