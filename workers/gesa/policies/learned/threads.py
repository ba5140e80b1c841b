"""For small matrices, more threads only wait for each other."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limit = ExitStack()
_users = 0


@contextmanager
def one_thread() -> Iterator[None]:
    """Limits the linear algebra within it. The limit is the whole process's, so the last fit to end lifts it."""
    global _users
    with _lock:
        if not _users:
            _limit.enter_context(_pools().limit(limits=1))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()


@cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController()
