"""Each action's targets in a situation: a linear regression, tables of effects, and a correction by neighbours."""

from copy import deepcopy
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gesa.policies.learned.design import Design
from gesa.policies.learned.effects import Effects, Level, choose_effects
from gesa.policies.learned.likeness import Catalogue, Likeness
from gesa.policies.learned.linear import Linear, sum_up
from gesa.policies.learned.neighbours import Neighbours
from gesa.retrieval.columns import Rows
from gesa.retrieval.features import Floats

_SWEEPS = 2
_DISTINCT_ACTIONS = 10  # among more, what their features do not tell is at first taken to be small


class Prediction(NamedTuple):
    """By candidate."""

    targets: Floats
    variances: Floats  # of the first target's estimate, which bear on the choice between the arms
    shared_variances: Floats  # the rest


class Regression:
    """Fitted by backfitting. Target 0 decides what goes into it; the others follow."""

    def __init__(
        self, design: Design, targets: Floats, weights: Floats, room: int, catalogue: Catalogue | None
    ) -> None:
        self._projection, self._width = design.projection, len(design.groups)
        self._likeness = likeness = catalogue and Likeness(catalogue, targets, weights)
        own = targets - likeness.fitted if likeness else targets
        sums = sum_up(design.matrix, own, weights, design.groups)
        share = min(_DISTINCT_ACTIONS / self._width, 1) ** 2 if likeness else 1
        self._linear = linear = Linear(sums, design.bends, design.kinds, share)
        residuals = own - linear.fitted(design.matrix, design.groups)
        chosen = choose_effects(design, residuals, weights, linear.noise)
        self.tables, parts = [table for table, _ in chosen], [part for _, part in chosen]
        for _ in range(_SWEEPS if chosen else 0):
            residuals = own - sum(parts)
            linear.fit(sum_up(design.matrix, residuals, weights, design.groups, sums.grams), rounds=0)
            residuals -= linear.fitted(design.matrix, design.groups)
            for at, table in enumerate(self.tables):
                residuals += parts[at]
                table.weigh(residuals[:, 0], weights, linear.noise)
                parts[at] = table.fit(residuals, weights)
                residuals -= parts[at]

        unexplained = 1 - weights * (linear.freedom / np.bincount(design.arms, weights + 1e-12))[design.arms]
        if likeness:
            unexplained *= 1 - weights * likeness.freedom / weights.sum()
        for table in self.tables:
            unexplained *= 1 - table.leverages(weights)
            del table.cells
        unexplained = np.maximum(unexplained, 0.05)
        self.freedom = float((1 - unexplained).sum())
        self._left_out = targets - residuals / unexplained[:, None]
        self._fitted = (targets[:, 0] - residuals[:, 0]).astype(np.float32)
        self._own_pull = (self._fitted - self._left_out[:, 0]).astype(np.float32)
        squares = np.bincount(design.arms, weights * np.square(residuals[:, 0]) / unexplained)
        mass = np.bincount(design.arms, weights)
        typical = max(float(squares.sum() / mass.sum()), 1e-6)
        self.scatter = (
            np.append((squares + 3 * typical) / (mass + 3), typical) / linear.noise
        )  # by arm, against the noise

        relevance = (linear.own + linear.common) * ~design.bends
        explained = (np.square(linear.coefficients[:-1, :, 0]).T @ mass) / mass.sum() * design.spreads
        self.importance = np.bincount(design.features[1:], explained[1:], len(design.table.keys)).astype(float)
        for table in self.tables:
            for factor in table.factors:
                self.importance[factor.feature] += table.variance
                relevance[(design.features == factor.feature) & ~design.bends] += table.variance
        if catalogue and likeness:
            features = catalogue.features[catalogue.of_context] + 1
            self.importance += np.bincount(features, likeness.explained, len(self.importance) + 1)[1:]
            del likeness.fitted
        relevance[0] = 0
        self._neighbours = Neighbours(design, targets, residuals, weights, relevance, room)
        self._as_fitted = deepcopy(linear)

    @property
    def nbytes(self) -> int:
        parts = self._neighbours.nbytes + (self._likeness.nbytes if self._likeness else 0)
        return parts + 2 * self._linear.covariances.nbytes + sum(each.nbytes for each in self.tables)

    @cached_property
    def left_out(self) -> Floats:
        """Each episode's targets, about as a fit without it would predict them."""
        self._neighbours.add_left_out(self._left_out)
        return self._left_out

    def fitted(self) -> Floats:
        """The first target, to group episodes by. `left_out` would order equal episodes by their own rewards."""
        equals = np.unique(self._fitted, return_inverse=True)[1]
        return (np.bincount(equals, self.left_out[:, 0] + self._own_pull) / np.bincount(equals))[equals]

    def predict(self, values: Floats, candidates: Rows, described: Floats | None) -> Prediction:
        """Arm -1 is any action that has not been seen. `described` has the candidates' rows in the catalogue."""
        row = self._projection.row(values)
        targets, variances, shared = self._linear.predict(row)
        arms = np.minimum(np.arange(len(targets)), self._width)
        for table, level in self._levels(values):
            means, doubts = table.at(level)
            targets += means[arms] if table.own else means
            if table.own:
                variances += doubts[arms] * self._linear.noise
            else:
                shared += doubts * self._linear.noise
        targets, variances, shared = targets[candidates], variances[candidates], shared[candidates]
        if self._likeness and described is not None:
            alike = self._likeness.predict(values, described)
            targets, variances, shared = targets + alike[0], variances + alike[1], shared + alike[2]
        return Prediction(targets, self._neighbours.correct(row, candidates, len(arms), targets, variances), shared)

    def learn(self, arm: int, values: Floats, described: Floats | None, targets: Floats, weight: float) -> None:
        """Up to `room` times. An arm beyond the last is a new one."""
        linear, row, levels = self._linear, self._projection.row(values), self._levels(values)
        if arm == len(linear.coefficients) - 1:
            linear.add_arm()
        surprise, noise = targets - row @ linear.coefficients[arm], 1 / weight
        if self._likeness and described is not None:
            surprise -= self._likeness.learn(values, described, targets, weight)
        for table, level in levels:
            means, doubts = (each[min(arm, self._width) * table.own] for each in table.at(level))
            surprise, noise = surprise - means, noise + doubts
        total = linear.learn(arm, row, surprise, noise * linear.noise) / linear.noise
        for table, level in levels:
            table.learn(level, arm, surprise, total)
        self._neighbours.learn(arm, row, targets, surprise / (weight * total), weight)

    def unlearn(self) -> None:
        """Go back to the fit."""
        self._linear = deepcopy(self._as_fitted)
        self._neighbours.unlearn()
        if self._likeness:
            self._likeness.unlearn()
        for table in self.tables:
            table.unlearn()

    def _levels(self, values: Floats) -> list[tuple[Effects, Level]]:
        """A table is left out if every episode has its feature, and the situation lacks it."""
        lacking = np.isnan(values) & self._projection.always_given
        return [(t, t.level(values)) for t in self.tables if not any(lacking[each.feature] for each in t.factors)]
