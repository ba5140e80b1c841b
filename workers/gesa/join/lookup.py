"""Reads the events of episodes from the cold tier, in one trip for all the queries that are waiting."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from gesa.errors import GesaError, Unavailable
from gesa.join.episode_events import EpisodeEvents
from gesa.join.ownership import slots
from gesa.join.shared_ids import Address, SharedId, look_up
from gesa.join.store import JoinStore
from gesa.stores.clickhouse import ResultTooLarge

T = TypeVar("T")
EpisodeKey = tuple[int, str]  # scope key and id

_MOST_IDS_SHARED = 2000
_CPU_SECONDS_OF_A_TRIP = 0.02  # a job that has cost more is dearer to begin again than to let read


class Postponed(Exception):
    """Ends a job of `Dossiers.sharing_a_read`, which must let it through."""


class EventLookup:
    def __init__(self, cold: JoinStore, modulus: int) -> None:
        self._cold = cold
        self._modulus = modulus
        self._shared: dict[EpisodeKey, SharedId] = {}
        self._wanted: set[EpisodeKey] = set()
        self._postpone_until = 0.0

    def read(self, keys: Sequence[EpisodeKey]) -> dict[EpisodeKey, EpisodeEvents]:
        """An episode that has no events has an empty episode."""
        return {key: shared_id.of(key[0]) for key, shared_id in self.shared_ids(keys).items()}

    def shared_ids(self, keys: Sequence[EpisodeKey]) -> dict[EpisodeKey, SharedId]:
        if all(key in self._shared for key in keys):
            return {key: self._shared[key] for key in keys}
        if time.thread_time() < self._postpone_until and len(self._wanted) + len(keys) <= _MOST_IDS_SHARED:
            self._wanted.update(keys)
            raise Postponed
        try:
            return self._find(keys)
        except ResultTooLarge:
            return self.shared_ids(keys[: len(keys) // 2]) | self.shared_ids(keys[len(keys) // 2 :])

    def sharing_a_read(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        """Those that need to read are ended there, and begun again once all that they asked for has been read."""
        if len(jobs) == 1:
            return [jobs[0]()]
        results: dict[int, T] = {}
        try:
            for number, job in enumerate(jobs):
                self._postpone_until = time.thread_time() + _CPU_SECONDS_OF_A_TRIP
                with suppress(Postponed):
                    results[number] = job()
            self._postpone_until = 0.0
            self._shared = self._find_wanted()
            return [results[number] if number in results else job() for number, job in enumerate(jobs)]
        finally:
            # Nothing outlives the jobs, so a later revision or an erasure is never missed.
            self._shared, self._wanted, self._postpone_until = {}, set(), 0.0

    def _find_wanted(self) -> dict[EpisodeKey, SharedId]:
        try:
            return self._find(list(self._wanted)) if self._wanted else {}
        except Unavailable:
            raise
        except GesaError:  # too large, or refused: each job reads for itself, and meets only its own error
            return {}

    def _find(self, keys: Sequence[EpisodeKey]) -> dict[EpisodeKey, SharedId]:
        homes = zip(slots([id for _, id in keys], self._modulus), keys, strict=True)
        found = look_up(self._cold.find, [Address(home, id, scope) for home, (scope, id) in homes])
        return {key: found[key[1]] for key in keys}
