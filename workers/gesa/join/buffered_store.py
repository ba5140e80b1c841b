"""The cold tier for embedded mode, which has the store to itself and no Kafka to replay from.

Writes wait in memory, so that recording and asking in turn does not cost an insert each time. They reach
ClickHouse through a journal file, so that a crash between two tables' inserts is mended at the next start.
"""

from collections.abc import Collection, Sequence
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from gesa.join.rows import DeadlineRow, EpisodeRow, StoredEvent
from gesa.join.store import JoinStore
from gesa.messages.rejects import Origin, Reject
from gesa.stores.clickhouse import ClickHouse
from gesa.stores.disk import write_atomically

_MOST_BYTES = 16_000_000
_LOOKUPS_BEFORE_LOADING_SLOTS = 5


class _Writes(msgspec.Struct):
    events: list[StoredEvent] = []
    episode_rows: list[EpisodeRow] = []
    deadlines: list[DeadlineRow] = []
    rejects: list[tuple[Origin, Reject]] = []


class BufferedStore(JoinStore):
    """For one thread at a time. Lookups see the waiting writes; for the counts, call `flush` first."""

    def __init__(self, clickhouse: ClickHouse, journal: Path) -> None:
        super().__init__(clickhouse)
        self._journal = journal
        self._writes = _Writes()
        self._waiting: dict[int, list[StoredEvent]] = {}
        self._bytes = 0
        self._lookups = 0
        self._stored_slots: NDArray[np.uint64] | None = None
        journal.with_suffix(".draft").unlink(
            missing_ok=True
        )  # it was never acknowledged, and no erasure would reach it
        if journal.exists():
            self._replay(msgspec.msgpack.decode(journal.read_bytes(), type=_Writes))

    @property
    def full(self) -> bool:
        return self._bytes > _MOST_BYTES

    def find(self, slots: Collection[int]) -> list[StoredEvent]:
        maybe_stored = self._maybe_stored(slots)
        stored = super().find(maybe_stored) if maybe_stored else []
        return stored + [event for slot in slots for event in self._waiting.get(slot, ())]

    def add_events(self, events: Sequence[StoredEvent]) -> None:
        self._writes.events += events
        for event in events:
            self._waiting.setdefault(event.slot, []).append(event)
            self._bytes += len(event.body)

    def add_episodes(self, rows: Sequence[EpisodeRow]) -> None:
        self._writes.episode_rows += rows
        self._bytes += sum(len(row.body) + 100 for row in rows)

    def add_deadlines(self, deadlines: Sequence[DeadlineRow]) -> None:
        self._writes.deadlines += deadlines

    def add_rejects(self, rejects: Sequence[tuple[Origin, Reject]]) -> None:
        self._writes.rejects += rejects
        self._bytes += sum(len(origin.original) + 100 for origin, _ in rejects)

    def next_deadlines(self, owners: Collection[int], limit: int) -> list[DeadlineRow]:
        self.flush()
        return super().next_deadlines(owners, limit)

    def flush(self) -> None:
        writes = self._writes
        if writes == _Writes():
            return
        write_atomically(self._journal, msgspec.msgpack.encode(writes))
        self._replay(writes)
        if self._stored_slots is not None:
            added = np.sort(np.fromiter(self._waiting, np.uint64))
            self._stored_slots = np.insert(self._stored_slots, self._stored_slots.searchsorted(added), added)
        self._writes, self._waiting, self._bytes = _Writes(), {}, 0

    def _replay(self, journal: _Writes) -> None:
        super().add_events(journal.events)
        super().add_episodes(journal.episode_rows)
        super().add_deadlines(journal.deadlines)
        super().add_rejects(journal.rejects)
        self._journal.unlink()

    def _maybe_stored(self, slots: Collection[int]) -> Collection[int]:
        """A query takes milliseconds even for one id, so a long session keeps the stored slots, 8 bytes each."""
        self._lookups += 1
        if self._stored_slots is None:
            if self._lookups <= _LOOKUPS_BEFORE_LOADING_SLOTS:
                return slots
            found = self.clickhouse.select("SELECT DISTINCT slot FROM $db.events ORDER BY slot")
            self._stored_slots = np.array([*(found[0] if found else ()), 2**64 - 1], np.uint64)
        wanted = np.fromiter(slots, np.uint64, len(slots))
        present: list[int] = wanted[self._stored_slots[self._stored_slots.searchsorted(wanted)] == wanted].tolist()
        return present
