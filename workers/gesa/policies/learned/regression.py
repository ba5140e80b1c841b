"""Each action's targets in a situation: a linear regression, tables of effects, and a correction by neighbours."""

from copy import deepcopy
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gesa.policies.learned.design import Design
from gesa.policies.learned.effects import Effects, Level, choose_effects
from gesa.policies.learned.linear import Linear, sum_up
from gesa.policies.learned.neighbours import Neighbours
from gesa.retrieval.features import Floats

_SWEEPS = 2


class Prediction(NamedTuple):
    """By arm; the last is for any action that has not been seen."""

    targets: Floats
    variances: Floats  # of the first target's estimate, which bear on the choice between the arms
    shared_variances: Floats  # the rest


class Regression:
    """Fitted by backfitting. Target 0 decides what goes into it; the others follow."""

    def __init__(self, design: Design, targets: Floats, weights: Floats, room: int) -> None:
        self._projection, self._width = design.projection, len(design.groups)
        sums = sum_up(design.matrix, targets, weights, design.groups)
        self._linear = linear = Linear(sums, design.bends, design.kinds)
        residuals = targets - linear.fitted(design.matrix, design.groups)
        chosen = choose_effects(design, residuals, weights, linear.noise)
        self.tables, parts = [table for table, _ in chosen], [part for _, part in chosen]
        for _ in range(_SWEEPS if chosen else 0):
            residuals = targets - sum(parts)
            linear.fit(sum_up(design.matrix, residuals, weights, design.groups, sums.grams), rounds=0)
            residuals -= linear.fitted(design.matrix, design.groups)
            for at, table in enumerate(self.tables):
                residuals += parts[at]
                table.weigh(residuals[:, 0], weights, linear.noise)
                parts[at] = table.fit(residuals, weights)
                residuals -= parts[at]

        unexplained = 1 - weights * (linear.freedom / np.bincount(design.arms, weights + 1e-12))[design.arms]
        for table in self.tables:
            unexplained *= 1 - table.leverages(weights)
            del table.cells
        unexplained = np.maximum(unexplained, 0.05)
        self.freedom = float((1 - unexplained).sum())
        self._left_out = targets - residuals / unexplained[:, None]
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
        relevance[0] = 0
        self._neighbours = Neighbours(design, targets, residuals, weights, relevance, room)
        self._as_fitted = deepcopy(linear)

    @property
    def nbytes(self) -> int:
        return self._neighbours.nbytes + 2 * self._linear.covariances.nbytes + sum(each.nbytes for each in self.tables)

    @cached_property
    def left_out(self) -> Floats:
        """Each episode's targets, about as a fit without it would predict them."""
        self._neighbours.add_left_out(self._left_out)
        return self._left_out

    def predict(self, values: Floats) -> Prediction:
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
        return Prediction(targets, self._neighbours.correct(row, targets, variances), shared)

    def learn(self, arm: int, values: Floats, targets: Floats, weight: float) -> None:
        """Up to `room` times. An arm beyond the last is a new one."""
        linear, row, levels = self._linear, self._projection.row(values), self._levels(values)
        if arm == len(linear.coefficients) - 1:
            linear.add_arm()
        surprise, noise = targets - row @ linear.coefficients[arm], 1 / weight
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
        for table in self.tables:
            table.unlearn()

    def _levels(self, values: Floats) -> list[tuple[Effects, Level]]:
        """A table is left out if every episode has its feature, and the situation lacks it."""
        lacking = np.isnan(values) & self._projection.always_given
        return [(t, t.level(values)) for t in self.tables if not any(lacking[each.feature] for each in t.factors)]
