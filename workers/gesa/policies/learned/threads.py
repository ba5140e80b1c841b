"""For small matrices, more threads only wait for each other."""

from contextlib import AbstractContextManager
from functools import cache
from typing import cast

from threadpoolctl import ThreadpoolController


def one_thread() -> AbstractContextManager[object]:
    """Limits the linear algebra within it."""
    return cast(AbstractContextManager[object], _pools().limit(limits=1))


@cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController()
