"""The fingerprints of a few thousand episodes, in NumPy columns."""

import math
import sys
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from itertools import chain
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh32_intdigest

from gesa.join.rows import IMPLIED_SUCCESS, IMPLIED_TIME, STATE_ORDER, EpisodeRow, rank_of, read_episode
from gesa.meaning.meanings import WORDS, Meanings, has_meaning, type_of
from gesa.messages.events import Episode, fold
from gesa.messages.features import flatten
from gesa.retrieval.features import FeatureKey, as_numbers, learned_outcome, numbers_of

K = TypeVar("K")
Rows = NDArray[np.intp]
Sparse = dict[K, tuple[NDArray[Any], NDArray[Any]]]  # the rows that have a value under the key, and those values
Counts = Counter[tuple[int, str]]  # by state and action type

PENDING, COMPLETE = STATE_ORDER["pending"], STATE_ORDER["complete"]

# Traits: it has no time; it has a description or parameters; it stated success; its outcome came in several steps.
UNDATED, DETAILED, STATED, STAGED = 1, 2, 4, 8

# None: the narrowest unsigned type that holds the values. Drift and temperature are NaN where unknown.
_TYPES: dict[str, Any] = {
    "timestamp": np.int64,
    "id": np.bytes_,
    "action_revision": None,
    "state": np.uint8,
    "outcome_revision": None,
    "version": np.uint64,
    "action": None,
    "dimension": None,
    "tags": None,
    "observed": np.int64,
    "success": np.bool_,
    "reward": np.float64,
    "drift": np.float64,
    "temperature": np.float64,
    "base_weight": np.float64,
    "sequence": np.int64,
    "hash": np.uint32,
    "traits": np.uint8,
}
_NO_OUTCOME = 0, False, 0.0, math.nan, math.nan, 1.0, 0, 0, 0
_ARRAY_OVERHEAD = 130
_ROW_OVERHEAD = 500


def pack_id(id: str) -> bytes:
    """NumPy drops trailing zero bytes, so they are escaped, in a way that keeps the order."""
    return id.encode().replace(b"\1", b"\1\2").replace(b"\0", b"\1\1")


def unpack_id(packed: bytes) -> str:
    """Undoes the escaping that lets NumPy hold zero bytes."""
    return b"\0".join(part.replace(b"\1\2", b"\1") for part in packed.split(b"\1\1")).decode()


def hash_id(id: str) -> int:
    """Orders episodes that have no order of their own, alike in every worker."""
    return xxh32_intdigest(id.encode())


def traits_of(row: EpisodeRow, episode: Episode) -> int:
    """An action that followed a recommendation has its place in time, even if it came without a timestamp."""
    action = episode.action
    undated = row.implied & IMPLIED_TIME and not action.query_id and action.source != "gesa_recommended"
    detailed = action.description or action.parameters
    stated, parts = not row.implied & IMPLIED_SUCCESS, episode.outcome.parts if episode.outcome else ()
    staged = bool(parts) and (len(parts) > 1 or parts[0].revision > 1)
    return bool(undated) * UNDATED + bool(detailed) * DETAILED + stated * STATED + staged * STAGED


class Columns:
    """Rows in no order, one for each position. Action types, dimensions and sets of tags are held as codes."""

    def __init__(self, reward_weights: Mapping[str, float], meanings: Meanings) -> None:
        self._reward_weights, self._meanings = reward_weights, meanings
        self.arrays: dict[str, NDArray[Any]] = {name: np.empty(0, kind or np.uint8) for name, kind in _TYPES.items()}
        self.codes: dict[str, dict[Any, int]] = {"action": {}, "dimension": {}, "tags": {}}
        self.features: Sparse[FeatureKey] = {}
        self.vectors: Sparse[int] = {}  # by space
        self.unembedded: dict[int, EpisodeRow] = {}  # their words stand in, until they are upserted again
        self._vocabulary_bytes = 0

    def __len__(self) -> int:
        return len(self.arrays["timestamp"])

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.arrays[name]

    @property
    def nbytes(self) -> int:
        arrays = [*self.arrays.values(), *chain(*self.features.values(), *self.vectors.values())]
        waiting = sum(len(row.body) + _ROW_OVERHEAD for row in self.unembedded.values())
        return sum(array.nbytes + _ARRAY_OVERHEAD for array in arrays) + self._vocabulary_bytes + waiting

    def counts(self) -> Counts:
        types = list(self.codes["action"])
        totals = np.bincount(self["action"].astype(np.intp) * 3 + self["state"])
        return Counter({(code % 3, types[code // 3]): int(totals[code]) for code in np.flatnonzero(totals).tolist()})

    def upsert(self, rows: Sequence[EpisodeRow]) -> list[EpisodeRow]:
        """Take the rows that outrank what their positions hold, and return them."""
        size = len(self)
        times = np.array(sorted({episode_row.timestamp for episode_row in rows} | {2**63 - 1}))
        same_time = np.flatnonzero(times[times.searchsorted(self["timestamp"])] == self["timestamp"])
        held = (self[name][same_time].tolist() for name in list(_TYPES)[:5])
        positions: dict[tuple[int, bytes], tuple[int, tuple[int, ...]]] = {
            (time, id): (row, rank_of(*rank)) for row, time, id, *rank in zip(same_time.tolist(), *held, strict=True)
        }
        winners: dict[int, EpisodeRow] = {}
        for episode_row in rows:
            position = episode_row.timestamp, pack_id(episode_row.id)
            rank = rank_of(episode_row.action_revision, STATE_ORDER[episode_row.state], episode_row.outcome_revision)
            row, held_rank = positions.get(position, (size, ()))
            if rank > held_rank or (rank == held_rank and row in self.unembedded):
                positions[position], winners[row], size = (row, rank), episode_row, max(size, row + 1)
        if winners:
            self._write(winners, size)
        return list(winners.values())

    def snapshot(self) -> "Columns":
        """One that later changes do not touch, for another thread to read. It shares the arrays."""
        same = Columns(self._reward_weights, self._meanings)
        same.arrays, same.features, same.vectors = dict(self.arrays), dict(self.features), dict(self.vectors)
        same.codes = {name: dict(codes) for name, codes in self.codes.items()}
        return same

    def take(self, rows: Rows) -> "Columns":
        part = Columns(self._reward_weights, self._meanings)
        part.arrays = {name: array[rows] for name, array in self.arrays.items()}
        for name, codes in self.codes.items():
            values = list(codes)
            used, recoded = np.unique(part[name], return_inverse=True)
            for code in used.tolist():
                part._code(name, values[code])
            part.arrays[name] = _narrow(recoded)
        moved_to = np.full(len(self), -1)
        moved_to[rows] = np.arange(len(rows))
        part.features, part.vectors = _moved(self.features, moved_to), _moved(self.vectors, moved_to)
        part.unembedded = {int(moved_to[row]): each for row, each in self.unembedded.items() if moved_to[row] >= 0}
        return part

    def _write(self, winners: dict[int, EpisodeRow], size: int) -> None:
        episodes = {row: read_episode(each.body) for row, each in winners.items() if each.body}
        meant = {row: each.context for row, each in episodes.items() if each.outcome and has_meaning(each.context)}
        # This may fail, so it comes before any change.
        meanings = self._meanings.of_episodes([(winners[row], each) for row, each in meant.items()]) if meant else []
        rows = np.fromiter(winners, np.intp)
        replaced = rows[rows < len(self)]
        if (self["state"][replaced] == COMPLETE).any():
            moved_to = np.arange(len(self))
            moved_to[replaced] = -1
            self.features, self.vectors = _moved(self.features, moved_to), _moved(self.vectors, moved_to)
            self.unembedded = {row: each for row, each in self.unembedded.items() if row not in winners}

        features: dict[FeatureKey, tuple[list[int], list[float]]] = {}
        fingerprints = [self._fingerprint(row, each, episodes.get(row), features) for row, each in winners.items()]
        for (name, kind), values in zip(_TYPES.items(), zip(*fingerprints, strict=True), strict=True):
            new = np.array(values, kind) if kind else _narrow(values)
            old = self[name]
            self.arrays[name] = np.empty(size, np.promote_types(old.dtype, new.dtype))  # a snapshot may hold the old
            self[name][: len(old)] = old
            self[name][rows] = new
        for key, (held, numbers) in features.items():
            _extend(self.features, key, np.array(held, np.min_scalar_type(size)), np.array(numbers))
        for space in {each.space for each in meanings}:
            own = {row: each.values for row, each in zip(meant, meanings, strict=True) if each.space == space}
            vectors: NDArray[Any] = np.frombuffer(b"".join(own.values()), type_of(space)).reshape(len(own), -1)
            _extend(self.vectors, space, _narrow(list(own)), vectors)
            if space == WORDS and self._meanings.embedder.available:
                self.unembedded |= {row: winners[row] for row in own}

    def _fingerprint(
        self,
        row: int,
        episode_row: EpisodeRow,
        episode: Episode | None,
        features: dict[FeatureKey, tuple[list[int], list[float]]],
    ) -> tuple[Any, ...]:
        key = (
            episode_row.timestamp,
            pack_id(episode_row.id),
            episode_row.action_revision,
            STATE_ORDER[episode_row.state],
        )
        head = *key, episode_row.outcome_revision, episode_row.version, self._code("action", episode_row.action_type)
        if episode is None or episode.outcome is None:
            return *head, self._code("dimension", None), self._code("tags", ()), *_NO_OUTCOME
        context = episode.context
        for name, number in (as_numbers(flatten(context.features)) | numbers_of(episode.action)).items():
            held, numbers = features.get(name) or features.setdefault(name, ([], []))
            held.append(row)
            numbers.append(number)
        sign = -1 if context.drift_sign == "negative" else 0 if context.drift_sign == "zero" else 1
        return (
            *head,
            self._code("dimension", fold(context.dimension or "") or None),
            self._code("tags", episode.tags + context.tags),
            episode_row.observed,
            *learned_outcome(episode_row, episode.outcome, self._reward_weights),
            math.nan if episode.drift_before is None else sign * episode.drift_before,
            math.nan if episode.temperature is None else episode.temperature,
            episode.base_weight,
            episode_row.sequence,
            hash_id(episode_row.id),
            traits_of(episode_row, episode),
        )

    def _code(self, column: str, value: Hashable) -> int:
        codes = self.codes[column]
        code = codes.get(value)
        if code is None:
            code = codes[value] = len(codes)
            parts = (value, *value) if isinstance(value, tuple) else (value,)
            self._vocabulary_bytes += 70 + sum(map(sys.getsizeof, parts))
        return code


def _moved(sparse: Sparse[K], moved_to: Rows) -> Sparse[K]:
    """A row that is moved to -1 is left out."""
    parts = ((key, moved_to[held], values) for key, (held, values) in sparse.items())
    return {key: (_narrow(rows[rows >= 0]), values[rows >= 0]) for key, rows, values in parts if rows.max() >= 0}


def _extend(sparse: Sparse[K], key: K, rows: NDArray[Any], values: NDArray[Any]) -> None:
    if before := sparse.get(key):
        rows, values = np.concatenate((before[0], rows)), np.concatenate((before[1], values))
    sparse[key] = rows, values


def _narrow(values: Any) -> NDArray[Any]:
    array = np.asarray(values, np.uint64)
    return array.astype(np.min_scalar_type(int(array.max(initial=0))))
