"""One scope's closed episodes, searched by the cosine of their goals."""

import math
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from gesa.conversations.rows import GoalRow
from gesa.meaning.embedder import Vector
from gesa.messages.events import EpisodeOutcome, fold
from gesa.messages.queries import ReplayQuery
from gesa.messages.times import to_micros

FAILURE_WEIGHT = 0.5

_BITS = 512
_SLACK = 4.5  # standard errors by which a signature may overstate an angle
_AT_ONCE = 512
_ROW_BYTES = 700

_read_tags = msgspec.json.Decoder(list[str]).decode


class Found(NamedTuple):
    """An episode whose goal is like the one asked about."""

    row: GoalRow
    similarity: float
    log_score: float
    outcome: EpisodeOutcome | None


class GoalIndex:
    """Signatures of random signs give each cosine a ceiling, so that few need to be worked out."""

    def __init__(self, dimensions: int, tau_of: Callable[[str], float]) -> None:
        self.has_outlines = True
        self._tau_of = tau_of
        self._numbers: dict[str, int] = {}
        self._rows: list[GoalRow] = []
        self._outcomes: dict[str, EpisodeOutcome] = {}
        self._text_bytes = 0
        self._vectors = np.empty((0, dimensions), np.float16)
        self._signatures = np.empty((_BITS // 64, 0), np.uint64)
        self._columns: dict[str, NDArray[Any]] = {name: np.empty(0, np.int64) for name in ("domain", "conversation")}
        self._columns |= {name: np.empty(0) for name in ("timestamp", "tau", "log_weight")}

    @property
    def nbytes(self) -> int:
        return self._vectors.nbytes + self._text_bytes + _ROW_BYTES * (len(self._rows) + len(self._outcomes))

    def add(self, rows: Iterable[GoalRow]) -> None:
        """A row is found only if it is finalized and has a vector."""
        changed = {}
        for row in rows:
            number = self._numbers.setdefault(row.episode_id, len(self._rows))
            if number == len(self._rows):
                self._rows.append(row)
            elif row.version > self._rows[number].version:
                self._text_bytes -= len(self._rows[number].goal) + len(self._rows[number].outline)
                self._rows[number] = row
            else:
                continue
            row.trace_ids, row.outline = [], row.outline if self.has_outlines else b""
            self._text_bytes += len(row.goal) + len(row.outline)
            changed[number] = row
        self._make_room()
        numbers = [number for number, row in changed.items() if row.vector]
        vectors = np.frombuffer(b"".join(changed[number].vector for number in numbers), np.float16)
        self._vectors[numbers] = vectors = vectors.reshape(len(numbers), self._vectors.shape[1])
        self._signatures[:, numbers] = _signatures(vectors.astype(np.float32)).T
        for number, row in changed.items():
            values = hash(row.domain), hash(row.conversation_id), row.timestamp, self._tau_of(row.domain)
            weight = self._log_weight(row) if row.vector else -math.inf
            for column, value in zip(self._columns.values(), (*values, weight), strict=True):
                column[number] = value
            row.vector = b""

    def add_outcome(self, episode_id: str, outcome: EpisodeOutcome) -> None:
        if episode_id not in self._outcomes or outcome.revision > self._outcomes[episode_id].revision:
            self._outcomes[episode_id] = outcome
            weights, number = self._columns["log_weight"], self._numbers.get(episode_id)
            if number is not None and weights[number] > -math.inf:
                weights[number] = self._log_weight(self._rows[number])

    def drop_outlines(self) -> None:
        self.has_outlines = False
        for row in self._rows:
            self._text_bytes -= len(row.outline)
            row.outline = b""

    def search(self, query: ReplayQuery, goal: Vector, now: int) -> list[Found]:
        count, columns = len(self._rows), self._columns
        differing = np.zeros(count, np.uint16)
        for words, own in zip(self._signatures, _signatures(goal[None])[0], strict=True):
            differing += np.bitwise_count(words[:count] ^ own)
        rows = np.flatnonzero(differing < np.count_nonzero(_ceilings() >= query.min_similarity))
        rows = rows[columns["log_weight"][rows] > -math.inf]
        for name, value in ("domain", query.domain and fold(query.domain)), ("conversation", query.conversation_id):
            rows = rows if value is None else rows[columns[name][rows] == hash(value)]
        if wanted := set(query.tags):
            rows = rows[[wanted.issubset(_read_tags(self._rows[at].tags or b"[]")) for at in rows.tolist()]]
        weights = columns["log_weight"][rows] - np.maximum(now - columns["timestamp"][rows], 0) / columns["tau"][rows]
        bounds = _log(_ceilings())[differing[rows]] + weights

        best: list[tuple[float, float, int]] = []
        while len(rows):
            some = np.argpartition(bounds, -_AT_ONCE)[-_AT_ONCE:] if len(rows) > _AT_ONCE else np.arange(len(rows))
            cosines = np.minimum(self._vectors[rows[some]].astype(np.float32) @ goal, 1)
            clear = cosines >= query.min_similarity
            found = (each[clear].tolist() for each in (_log(cosines) + weights[some], cosines, rows[some]))
            best = sorted([*best, *zip(*found, strict=True)], reverse=True)[: query.limit]
            left = bounds >= (best[-1][0] if len(best) == query.limit else -math.inf)
            left[some] = False
            rows, weights, bounds = rows[left], weights[left], bounds[left]
        return [Found(self._rows[at], cosine, score, self._outcome(self._rows[at])) for score, cosine, at in best]

    def _outcome(self, row: GoalRow) -> EpisodeOutcome | None:
        """Feedback from before the last reopening was about an answer that has since been mended."""
        outcome = self._outcomes.get(row.episode_id)
        if outcome is None or max(each.revision for each in outcome.parts or [outcome]) <= row.stale_feedback:
            return None
        return outcome if row.stale_feedback or to_micros(outcome.observed_at) >= row.reopened_at else None

    def _log_weight(self, row: GoalRow) -> float:
        outcome = self._outcome(row)
        return math.log(FAILURE_WEIGHT) if outcome and not outcome.success else 0.0

    def _make_room(self) -> None:
        if (lacking := len(self._rows) - len(self._vectors)) > 0:
            more = max(lacking, len(self._vectors) // 4)
            self._vectors = np.pad(self._vectors, ((0, more), (0, 0)))
            self._signatures = np.pad(self._signatures, ((0, 0), (0, more)))
            self._columns = {name: np.pad(column, (0, more)) for name, column in self._columns.items()}


def _signatures(vectors: Vector) -> NDArray[np.uint64]:
    return np.packbits(vectors @ _planes(vectors.shape[1]) > 0, axis=1).view(np.uint64)


@cache
def _planes(dimensions: int) -> Vector:
    return np.random.default_rng(0).standard_normal((dimensions, _BITS), np.float32)


@cache
def _ceilings() -> NDArray[np.float64]:
    """By the number of bits in which two signatures differ. Each bit does so with a chance of angle / pi."""
    differing = np.arange(_BITS + 1)
    return np.asarray(np.cos(np.pi * np.maximum(differing - _SLACK * math.sqrt(_BITS) / 2, 0) / _BITS))


def _log(values: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray(np.log(np.maximum(values, 1e-9), dtype=np.float64))
