"""The principal components of the episodes' vectors, which the model takes as features."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gesa.meaning.meanings import Meaning
from gesa.policies.learned.encoding import Matrix
from gesa.retrieval.columns import Columns, Rows
from gesa.retrieval.features import Floats

MOST_COMPONENTS = 64

_SAMPLE = 2000
_SPARE = 8  # directions
_ITERATIONS = 2
_LEAST_UNIT = 1e-20  # the longest vector must still fit a float32


class Basis(NamedTuple):
    """The components are not whitened, so distances keep their meaning. Their mean variance is 1."""

    space: int
    centre: Matrix
    axes: Matrix  # by dimension and component

    def project(self, vectors: NDArray[Any]) -> Floats:
        return np.asarray((vectors.astype(np.float32) - self.centre) @ self.axes, np.float64)


class Vectors:
    """Those of several blocks, whose rows are numbered on from block to block."""

    def __init__(self, blocks: Sequence[Columns]) -> None:
        size, self._parts = sum(map(len, blocks)), list[tuple[int, NDArray[Any]]]()
        self._part, self._place, start = np.full(size, -1, np.int32), np.zeros(size, np.int32), 0
        for block in blocks:
            for space, (held, vectors) in block.vectors.items():
                rows = start + held.astype(np.intp)
                self._part[rows], self._place[rows] = len(self._parts), np.arange(len(rows))
                self._parts.append((space, vectors))
            start += len(block)

    def __bool__(self) -> bool:
        return bool(self._parts)

    def meaning_at(self, row: int) -> Meaning | None:
        if self._part[row] < 0:
            return None
        space, vectors = self._parts[self._part[row]]
        return Meaning(space, vectors[self._place[row]].tobytes())

    def components(self, rows: Rows) -> tuple[Basis, Floats] | None:
        """In the commonest space, by component and row; NaN where a row has no vector there."""
        given = np.flatnonzero(self._part[rows] >= 0)
        spaces = np.array([space for space, _ in self._parts], np.intp)[self._part[rows[given]]]
        found, counts = np.unique(spaces, return_counts=True)
        if not len(given) or counts.max() < 2:
            return None
        space = int(found[::-1][counts[::-1].argmax()])
        given = given[spaces == space]
        basis = _find_basis(space, self._take(rows[given[:: len(given) // _SAMPLE + 1]]))
        values = np.full((basis.axes.shape[1], len(rows)), np.nan)
        for some in np.array_split(given, len(given) // _SAMPLE + 1):
            values[:, some] = basis.project(self._take(rows[some])).T
        return basis, values

    def _take(self, rows: Rows) -> Matrix:
        parts = self._part[rows]
        vectors = np.empty((len(rows), self._parts[parts[0]][1].shape[1]), np.float32)
        for part in np.unique(parts).tolist():
            vectors[parts == part] = self._parts[part][1][self._place[rows[parts == part]]]
        return vectors


def _find_basis(space: int, sample: Matrix) -> Basis:
    """By subspace iteration (Halko and others, 2011)."""
    centre = sample.mean(0)
    scale = float(np.abs(sample - centre).max()) or 1.0
    sample = (sample - centre) / np.float32(scale)
    width = min(MOST_COMPONENTS + _SPARE, *sample.shape)
    axes = np.random.default_rng(0).standard_normal((sample.shape[1], width), np.float32)
    for _ in range(_ITERATIONS):
        axes = np.linalg.qr(sample.T @ (sample @ axes))[0]
    projected = (sample @ axes).astype(np.float64)
    variances, turn = np.linalg.eigh(projected.T @ projected / len(sample))
    count = min(max(int(np.count_nonzero(variances > 1e-5 * variances[-1])), 1), MOST_COMPONENTS)
    unit = max(scale * float(variances[-count:].mean()) ** 0.5 if variances[-1] > 0 else 1, _LEAST_UNIT)
    return Basis(space, centre, (axes @ turn[:, ::-1][:, :count] / unit).astype(np.float32))
