"""Raw features to the columns of a regression, whatever their units, types and gaps."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gesa.policies.learned.examples import FeatureVector, Layout
from gesa.retrieval.features import FeatureKey, Floats

Matrix = NDArray[np.float32]

_MOST_FEATURES = 320
_MOST_COLUMNS = 640
_SCALE_SAMPLE = 512
_LINEAR_WITHIN = 3.0  # standard deviations; outliers beyond are drawn in
_LIMIT = 8.0
_LEVEL_HEIGHT = 1.5  # puts two unlike strings about as far apart as two random numbers


class Table(NamedTuple):
    """A row for each key and a column for each situation, NaN where it lacks the feature."""

    keys: list[FeatureKey]
    values: Floats


def tabulate(situations: Sequence[FeatureVector]) -> Table:
    groups: dict[int, list[int]] = defaultdict(list)
    for number, situation in enumerate(situations):
        groups[id(situation.layout)].append(number)
    counts: dict[FeatureKey, int] = defaultdict(int)
    for members in groups.values():
        for key in situations[members[0]].layout:
            counts[key] += len(members)
    keys = sorted(sorted(counts, key=lambda key: (-counts[key], key))[:_MOST_FEATURES])
    rows = {key: row for row, key in enumerate(keys)}
    values = np.full((len(keys) + 1, len(situations)), np.nan)
    for members in groups.values():
        layout = situations[members[0]].layout
        block = np.frombuffer(b"".join([situations[number].values for number in members]))
        indices = np.array([rows.get(key, -1) for key in layout], np.intp)
        cells: Any = indices if len(groups) == 1 else np.ix_(indices, np.array(members))
        values[cells] = block.reshape(len(members), len(layout)).T
    return Table(keys, values[:-1])


class Encoder:
    """A number gives two columns: its standard score, and that score's size, for effects that bend.

    A string gives a column for each common value, and a number that is sometimes missing one that says so.
    """

    def __init__(self, table: Table) -> None:
        self._rows = {key: row for row, key in enumerate(table.keys)}
        self._blank = np.full(len(table.keys) + 1, np.nan)
        self._indices: dict[Layout, NDArray[np.intp]] = {}
        numbers: list[tuple[int, float, float]] = []
        levels: list[tuple[int, int, float]] = []  # minus the count, the row and the value
        for row, ((_, is_number), values) in enumerate(zip(table.keys, table.values, strict=True)):
            known = values[values == values]
            if not is_number:
                found, counts = np.unique(known, return_counts=True)
                common = (counts > 1) & (counts < len(values))
                levels += zip((-counts[common]).tolist(), [row] * len(found), found[common].tolist(), strict=False)
                continue
            if len(known) < len(values):
                levels.append((-len(known), row, np.nan))
            if known.min() < known.max():
                numbers.append((row, *_centre_and_scale(known)))
        levels = sorted(levels)[: max(_MOST_COLUMNS - 2 * len(numbers), _MOST_COLUMNS // 4)]
        self._number_rows = np.array([row for row, _, _ in numbers], np.intp)
        self._centres = np.array([centre for _, centre, _ in numbers])
        self._scales = np.array([scale for _, _, scale in numbers])
        self._level_rows = np.array([row for _, row, _ in levels], np.intp)
        self._levels = np.array([level for _, _, level in levels])
        self._missing = np.isnan(self._levels)
        self.bends = np.repeat([False, True, False], [len(numbers), len(numbers), len(levels)])

    def columns(self, values: Floats) -> Matrix:
        """From a table's values, or from one situation's. The result has a row for each column of the regression."""
        scores = (values[self._number_rows].T - self._centres) / self._scales
        sizes = np.fmax(np.minimum(np.abs(scores), _LIMIT), 0.0)  # fmax makes NaN 0
        sizes = np.arcsinh(sizes.astype(np.float32) / _LINEAR_WITHIN) * _LINEAR_WITHIN
        parts = [np.copysign(sizes, scores).T, sizes.T]
        if len(self._levels):
            given = values[self._level_rows].T
            levels = (given == self._levels) | (np.isnan(given) & self._missing)
            parts.append(levels.T * np.float32(_LEVEL_HEIGHT))
        return np.concatenate(parts, dtype=np.float32)

    def encode(self, situation: FeatureVector) -> Matrix:
        indices = self._indices.get(situation.layout)
        if indices is None:
            if len(self._indices) > 256:
                self._indices.clear()
            indices = np.array([self._rows.get(key, -1) for key in situation.layout], np.intp)
            self._indices[situation.layout] = indices
        values = self._blank.copy()
        values[indices] = np.frombuffer(situation.values)
        return self.columns(values)


def _centre_and_scale(values: Floats) -> tuple[float, float]:
    sample = np.sort(values[:: len(values) // _SCALE_SAMPLE + 1])
    low, centre, high = (float(sample[int(share * len(sample))]) for share in (0.1, 0.5, 0.9))
    return centre, max((high - low) / 2.56 or float(values.std()), 1e-100)
