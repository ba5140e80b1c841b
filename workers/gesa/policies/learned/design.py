"""A table's features in the two forms that the model uses: the columns of a regression, and factors with levels."""

from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gesa.policies.learned.encoding import MOST_LEVELS, Encoder, Matrix
from gesa.policies.learned.examples import FeatureVector, Layout
from gesa.policies.learned.table import Table
from gesa.retrieval.columns import Rows
from gesa.retrieval.features import Floats

_MOST_COLUMNS = 128
_MOST_CELLS = 300_000  # in all the actions' covariances together
_SAMPLE = 16_384
_BANDS = np.array([6, 24])  # of components, which probably matter alike
_INTERCEPT = np.ones(1)


class Factor(NamedTuple):
    """A feature as levels: its values themselves, or bins between edges. The last level is for a missing value."""

    feature: int
    edges: Floats
    exact: bool

    @property
    def size(self) -> int:
        return len(self.edges) + 2 - self.exact

    def level(self, value: float) -> float:
        """A value that was never seen stands for itself, and is told from the levels by its half."""
        if value != value:
            return self.size - 1
        at = int(self.edges.searchsorted(value))
        return at if not self.exact or (at < len(self.edges) and self.edges[at] == value) else value + 0.5


class Projection:
    """Takes one situation to a table's features, and those to a row of the regression."""

    def __init__(self, table: Table, encoder: Encoder, chosen: Rows, centres: Matrix, always_given: Rows) -> None:
        self._features = {key: feature for feature, key in enumerate(table.keys)}
        self._indices: dict[Layout, Rows] = {}
        self._basis, self._first_component = table.basis, table.components.start
        self._encoder, self._chosen, self._centres = encoder, chosen, centres
        self._sources = encoder.features[chosen]
        self.always_given = np.isin(np.arange(len(table.keys)), always_given)

    def values(self, situation: FeatureVector) -> Floats:
        indices = self._indices.get(situation.layout)
        if indices is None:
            if len(self._indices) > 256:
                self._indices.clear()
            indices = np.array([self._features.get(key, -1) for key in situation.layout], np.intp)
            self._indices[situation.layout] = indices
        values = np.full(len(self._features) + 1, np.nan)
        values[indices] = np.frombuffer(situation.values)
        if self._basis and situation.meaning and situation.meaning.space == self._basis.space:
            values[self._first_component : -1] = self._basis.project(situation.meaning.vector)
        return values[:-1]

    def row(self, values: Floats) -> Floats:
        """A feature that every episode has, and the situation lacks, counts as average."""
        row = self._encoder.columns(values)[self._chosen] - self._centres
        row[(np.isnan(values) & self.always_given)[self._sources]] = 0
        return np.concatenate((_INTERCEPT, row))

    def rows(self, values: Floats) -> Floats:
        """The same for many, whose values are by feature."""
        rows = self._encoder.columns(values)[self._chosen].T - self._centres
        rows[(np.isnan(values.T) & self.always_given)[:, self._sources]] = 0
        return np.column_stack((np.ones(len(rows)), rows))


class Design:
    """The matrix has an intercept, then the most telling columns first, centred."""

    def __init__(self, table: Table, rewards: Floats, most_levels: int = MOST_LEVELS) -> None:
        self.table, self.arms, count = table, table.arms, len(table.arms)
        edges = np.searchsorted(table.arms, np.arange(len(table.types) + 1))
        self.groups = [slice(*pair) for pair in pairwise(edges.tolist())]
        self._levels = [
            np.unique(own[own == own], return_counts=True) for own in table.values[: table.components.start]
        ]
        self._factors: dict[tuple[int, int], tuple[Factor, Rows]] = {}
        encoder = Encoder(table.values, self._levels, [is_number for _, is_number in table.keys], most_levels)

        stride = count // _SAMPLE + 1
        sample = encoder.columns(table.values[:, ::stride])
        centres = sample.mean(1)
        sample -= centres[:, None]
        room = min(_MOST_COLUMNS, max(int((_MOST_CELLS / len(table.types)) ** 0.5), 8))
        signal = _signal(sample, table.arms[::stride], rewards[::stride].astype(np.float32))
        chosen = np.argsort(-signal, kind="stable")[: room - 1]
        self.matrix = np.ones((count, len(chosen) + 1), np.float32)
        for start in range(0, count, _SAMPLE):
            some = slice(start, start + _SAMPLE)
            centred = sample if stride == 1 else encoder.columns(table.values[:, some]) - centres[:, None]
            self.matrix[some, 1:] = centred[chosen].T
        self.features = np.append(-1, encoder.features[chosen])  # by column
        self.bends = np.append(False, encoder.bends[chosen])
        is_level = [feature >= 0 and not table.keys[feature][1] for feature in self.features]
        self.kinds = np.where(is_level, len(is_level) + self.features, np.arange(len(is_level)))
        self.is_component = self.features >= table.components.start
        bands = _BANDS.searchsorted(self.features[self.is_component] - table.components.start, "right")
        self.kinds[self.is_component] = len(is_level) + table.components.start + bands
        self.spreads = np.append(0, np.square(sample[chosen]).mean(1))
        self._whole = set(encoder.features[chosen].tolist()) - set(np.delete(encoder.features, chosen).tolist())
        always_given = np.flatnonzero([counts.sum() == count for _, counts in self._levels])
        self.projection = Projection(table, encoder, chosen, centres[chosen], always_given)

    @cached_property
    def varied(self) -> list[int]:
        """The features that could tell episodes apart: those of the first columns first."""
        count = len(self.arms)
        some = [at for at, (_, counts) in enumerate(self._levels) if counts.max() < count]
        some = [at for at in some if self.is_number(at) or self._levels[at][1].max() > 1]
        return [at for at in dict.fromkeys([*self.features[1:].tolist(), *some]) if at in some]

    def is_number(self, feature: int) -> bool:
        return self.table.keys[feature][1]

    def has_columns_for(self, feature: int) -> bool:
        return feature in self._whole

    def may_be_code(self, feature: int) -> bool:
        """Whole numbers that recur may be names."""
        found = self._levels[feature][0]
        return 2 < len(found) <= len(self.arms) // 5 and bool((found == found.round()).all())

    def factor(self, feature: int, bins: int = 0) -> tuple[Factor, Rows]:
        """With each episode's level. A string, or a number without `bins`, has one for each value."""
        found, counts = self._levels[feature]
        bins *= self.is_number(feature) and len(found) > bins
        if (feature, bins) not in self._factors:
            if bins:
                found = np.unique(found[counts.cumsum().searchsorted(np.arange(1, bins) / bins * counts.sum())])
            values = self.table.values[feature]
            levels = found.searchsorted(values)
            self._factors[feature, bins] = Factor(feature, found, not bins), levels + np.isnan(values) * bool(bins)
        return self._factors[feature, bins]


def _signal(columns: Matrix, arms: Rows, rewards: Matrix) -> Floats:
    """How much of the reward each column explains alone, action by action."""
    counts = np.bincount(arms)
    busiest = np.argsort(-counts, kind="stable")[: min(32, np.count_nonzero(counts))]
    members = (arms[:, None] == busiest).astype(np.float32)
    sizes = members.sum(0)
    centred = members * (rewards[:, None] - rewards @ members / sizes)
    spreads = np.square(columns) @ members - np.square(columns @ members) / sizes
    return np.asarray((np.square(columns @ centred) / (spreads + 1)).sum(1), np.float64)
