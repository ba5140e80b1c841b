"""An asyncio loop on a thread of its own. aiokafka needs one, and is not safe on a program's uvloop."""

import asyncio
import logging
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from aiokafka.errors import KafkaError

from gesa.errors import GesaError, Unavailable

log = logging.getLogger(__name__)

T = TypeVar("T")


class LoopThread(threading.Thread):
    """Runs the coroutines that other threads submit. aiokafka's warnings on this thread are logged at debug level."""

    def __init__(self) -> None:
        super().__init__(name="gesa-client", daemon=True)
        self._loop = asyncio.SelectorEventLoop()
        self._loop.set_default_executor(_Resolver())
        self._loop.set_exception_handler(_report)
        self._handover = threading.Lock()
        self._running: set[Future[Any]] = set()
        self._is_closing = False
        # A logger's filter does not apply to its children, so each needs its own.
        for name in [name for name in list(logging.root.manager.loggerDict) if name.partition(".")[0] == "aiokafka"]:
            logging.getLogger(name).addFilter(_demote_if_ours)
        self.start()

    def run(self) -> None:
        self._loop.run_forever()

    def submit(self, work: Coroutine[Any, Any, T]) -> "Future[T]":
        with self._handover:
            if self._is_closing:
                work.close()
                raise GesaError("this client is closed")
            self._running.add(future := asyncio.run_coroutine_threadsafe(work, self._loop))
        future.add_done_callback(self._running.discard)
        return future

    def wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            return self.submit(work).result()
        except CancelledError:
            raise GesaError("this client is closed") from None

    def close(self, last_work: Coroutine[Any, Any, None]) -> None:
        """Cancels other threads' calls, which would otherwise wait for ever, runs `last_work`, and stops the loop."""
        with self._handover:
            self._is_closing = True
        for work in list(self._running):
            work.cancel()
        asyncio.run_coroutine_threadsafe(_finish(last_work), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self.join()
        self._loop.close()

    def disown(self) -> None:
        """Makes further calls fail rather than wait, as a forked child has no loop thread."""
        self._handover, self._is_closing = threading.Lock(), True


class _Resolver(ThreadPoolExecutor):
    """Resolves host names on the calling thread once Python is exiting, when the last flush may need a connection."""

    def submit(self, fn: Callable[..., T], /, *arguments: Any, **keywords: Any) -> "Future[T]":
        with suppress(RuntimeError):
            return super().submit(fn, *arguments, **keywords)
        done = Future[T]()
        done.set_result(fn(*arguments, **keywords))
        return done


async def _finish(last_work: Coroutine[Any, Any, None]) -> None:
    """Runs the last work, and then gives every other task a second to close its connections."""
    await last_work
    if others := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in others:
            if not task.cancelling():
                task.cancel()
        await asyncio.wait(others, timeout=1)


def _demote_if_ours(record: logging.LogRecord) -> bool:
    """Demotes aiokafka's warnings on gesa's loop thread to debug level, as it logs every failed attempt to connect.

    The program's own use of aiokafka, on other threads, is left alone.
    """
    if record.levelno < logging.WARNING or not isinstance(threading.current_thread(), LoopThread):
        return True
    log.debug("%s: %s", record.name, record.getMessage())
    return False


def _report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Logs at debug level the failed futures and unfinished tasks that aiokafka leaves behind in an outage.

    The outage itself is logged once, elsewhere.
    """
    if isinstance(error := context.get("exception"), KafkaError | OSError | Unavailable | None):
        log.debug("%s: %r", context["message"], error)
    else:
        loop.default_exception_handler(context)
