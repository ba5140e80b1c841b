"""Tables of random effects, for what columns cannot hold: many values, steps, and pairs of features.

A table has an effect for each level, shared by the actions or each action's own. It joins the model only if the
marginal likelihood favours it, which also says how far its effects are shrunk.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from gesa.policies.learned.design import Design, Factor
from gesa.retrieval.columns import Rows
from gesa.retrieval.features import Floats

Level = tuple[float, ...]

_RATIOS = np.geomspace(1e-4, 10, 16)[:, None]  # of the effects' variance to the noise's
_EVIDENCE = 4  # a log Bayes factor
_MOST_TABLES = 12
_MOST_FEATURES = 64
_BINS = 8
_PAIRED_COLUMNS = 64
_PAIRED_ROWS = 4000  # of each action
_PAIRS_TRIED = 3


class Effects:
    """One table. Its last arm is for any action that it has not seen."""

    means: Floats  # by cell and target
    ratio: float

    def __init__(self, design: Design, factors: Sequence[tuple[Factor, Rows]], weights: Floats, *, own: bool) -> None:
        self.factors, self.own = [factor for factor, _ in factors], own
        self._width = len(design.groups) if own else 1
        cells, size = factors[0][1], self.factors[0].size * self._width
        for factor, levels in factors[1:]:
            cells, size = cells * factor.size + levels, size * factor.size
        cells = cells * self._width + design.arms if own else cells
        self._keys, self.cells = (
            np.unique(cells, return_inverse=True) if size > len(cells) else (np.arange(size), cells)
        )
        self._mass: Floats = np.bincount(self.cells, weights, len(self._keys)).astype(float)
        self._learned: dict[Level, tuple[Floats, Floats]] = {}

    @property
    def nbytes(self) -> int:
        return self.means.nbytes + 16 * len(self._keys) + sum(factor.edges.nbytes for factor in self.factors)

    @property
    def variance(self) -> float:
        """Of the reward, which it explains."""
        return float(self._mass @ np.square(self.means[:, 0]) / self._mass.sum())

    def weigh(self, residuals: Floats, weights: Floats, noise: float) -> float:
        """Sets the ratio, and returns its log Bayes factor. Agreement within a cell counts, not one large value."""
        weighted, size = weights * residuals, len(self._keys)
        agreement = np.square(np.bincount(self.cells, weighted, size)) - np.bincount(self.cells, weighted**2, size)
        if agreement.sum() <= 0 and not hasattr(self, "ratio"):
            return 0.0
        shrinking = 1 + _RATIOS * self._mass
        evidence = ((agreement / noise + self._mass) * _RATIOS / shrinking - np.log(shrinking)).sum(1) / 2
        self.ratio = float(_RATIOS[evidence.argmax(), 0])
        return float(evidence.max())

    def fit(self, residuals: Floats, weights: Floats) -> Floats:
        """Returns each episode's effects."""
        sums = [np.bincount(self.cells, weights * each, len(self._keys)) for each in residuals.T]
        self.means = np.array(sums).T * self._doubts(self._mass)[:, None]
        return self.means[self.cells]

    def leverages(self, weights: Floats) -> Floats:
        return np.asarray(weights * self._doubts(self._mass)[self.cells])

    def level(self, values: Floats) -> Level:
        return tuple(factor.level(values.item(factor.feature)) for factor in self.factors)

    def at(self, level: Level) -> tuple[Floats, Floats]:
        """By arm, if it has them: the effects, and their variances as shares of the noise's."""
        if level in self._learned:
            return self._learned[level]
        means, mass = np.zeros((self._width + self.own, self.means.shape[1])), np.zeros(self._width + self.own)
        if all(type(each) is int for each in level):
            first = self._width * (level[0] if len(level) == 1 else level[0] * self.factors[1].size + level[1])
            held = slice(*self._keys.searchsorted([first, first + self._width]).tolist())
            arms = self._keys[held] - int(first)
            means[arms], mass[arms] = self.means[held], self._mass[held]
        return means, self._doubts(mass)

    def learn(self, level: Level, arm: int, surprise: Floats, total: float) -> None:
        """A Kalman step. `total` is the surprise's variance, as a share of the noise's."""
        means, doubts = self._learned[level] = self.at(level)
        if (at := arm * self.own) < self._width:
            means[at] += doubts[at] / total * surprise
            doubts[at] -= doubts[at] ** 2 / total

    def unlearn(self) -> None:
        self._learned.clear()

    def _doubts(self, mass: Floats) -> Floats:
        return self.ratio / (1 + self.ratio * mass)


def choose_effects(design: Design, residuals: Floats, weights: Floats, noise: float) -> list[tuple[Effects, Floats]]:
    """Greedily, each with its episodes' effects."""
    rewards = residuals[:, 0]
    tables = [
        Effects(design, each, weights, own=own) for each in _factors(design, rewards, weights) for own in (False, True)
    ]
    evidence = [table.weigh(rewards, weights, noise) for table in tables]
    chosen: list[tuple[Effects, Floats]] = []
    for at in np.argsort(evidence)[::-1].tolist():
        if evidence[at] < _EVIDENCE or len(chosen) == _MOST_TABLES:
            break
        if not chosen or tables[at].weigh(residuals[:, 0], weights, noise) >= _EVIDENCE:
            chosen.append((tables[at], tables[at].fit(residuals, weights)))
            residuals = residuals - chosen[-1][1]
    return chosen


def _factors(design: Design, residuals: Floats, weights: Floats) -> Iterator[list[tuple[Factor, Rows]]]:
    uncovered = [each for each in design.varied if design.is_number(each) or not design.has_columns_for(each)]
    for feature in sorted(uncovered, key=design.is_number)[:_MOST_FEATURES]:
        yield [binned := design.factor(feature, _BINS)]
        if not binned[0].exact and design.may_be_code(feature):
            yield [design.factor(feature)]
    for pair in _interacting(design, (residuals * weights).astype(np.float32)):
        for bins in (2, 4) if any(map(design.is_number, pair)) else (2,):
            yield [design.factor(feature, bins) for feature in pair]


def _interacting(design: Design, residuals: Floats) -> list[tuple[int, int]]:
    """The pairs of features whose columns' products go most with the residuals, by score tests."""
    columns = np.flatnonzero(~design.bends & ~design.is_component)[1 : _PAIRED_COLUMNS + 1]
    features, sources = np.unique(design.features[columns], return_inverse=True)
    if len(features) < 2:
        return []
    excess, tests = np.zeros((2, len(columns), len(columns)))
    for rows in sorted(design.groups, key=lambda rows: rows.start - rows.stop)[:16]:
        own = design.matrix[rows][-_PAIRED_ROWS:, columns]
        own = own - own.mean(0)
        scaled = own * residuals[rows][-_PAIRED_ROWS:, None]
        variances = np.square(scaled).T @ np.square(own)
        excess += (np.square(scaled.T @ own) - variances) / (variances + 1e-6)
        tests += variances > 1e-6
    members = np.eye(len(features))[sources]
    scores = np.triu(members.T @ excess @ members / np.sqrt(2 * members.T @ tests @ members + 1), 1)
    best = np.unravel_index(np.argsort(-scores, None, kind="stable")[:_PAIRS_TRIED], scores.shape)
    return [
        (int(features[one]), int(features[other])) for one, other in zip(*best, strict=True) if scores[one, other] > 3
    ]
