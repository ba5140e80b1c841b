"""Counts the pending episodes and the orphans, for the metrics."""

import logging
import threading
import time

from gesa import metrics
from gesa.errors import GesaError
from gesa.join.store import JoinStore

log = logging.getLogger(__name__)

_REST = 100  # times as long as a count took, as it reads both tables whole
_SCRAPE_WAITS_SECONDS = 2


class StoreGauges:
    """The metrics that count what is stored."""

    def __init__(self, cold: JoinStore) -> None:
        self._cold = cold
        self._counting = threading.Lock()
        self._next_count = 0.0

    def refresh(self) -> None:
        """A slow count goes on in the background, and shows in a later scrape."""
        if time.monotonic() >= self._next_count and self._counting.acquire(blocking=False):
            thread = threading.Thread(target=self._count, name="census", daemon=True)
            thread.start()
            thread.join(_SCRAPE_WAITS_SECONDS)

    def withdraw(self) -> None:
        metrics.PENDING.clear()
        metrics.ORPHANS.clear()
        metrics.UNATTRIBUTED.clear()

    def _count(self) -> None:
        began = time.monotonic()
        try:
            pending, orphans = (
                sum(each.pending for each in self._cold.count_episodes().values()),
                self._cold.count_orphans(),
            )
            metrics.PENDING.labels("join").set(pending)
            metrics.ORPHANS.labels("join").set(orphans)
            metrics.UNATTRIBUTED.labels("join").set(self._cold.count_unattributed())
            self._next_count = began + _REST * (time.monotonic() - began)
        except GesaError as error:
            log.debug("cannot count: %s", error)
        finally:
            self._counting.release()
