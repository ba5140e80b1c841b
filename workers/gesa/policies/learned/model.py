"""Fits a table of episodes, and estimates what each action would earn in a situation."""

import math
from typing import NamedTuple

import numpy as np

from gesa.messages.events import Action
from gesa.policies.learned import remarks
from gesa.policies.learned.calibration import Calibration
from gesa.policies.learned.censoring import Delays
from gesa.policies.learned.design import Design
from gesa.policies.learned.examples import Example, FeatureVector, slot_of
from gesa.policies.learned.forgetting import Change, find_changes
from gesa.policies.learned.level import Levels, find_levels, steady
from gesa.policies.learned.likeness import Catalogue
from gesa.policies.learned.maturity import Maturity, believable_times, maturity_of
from gesa.policies.learned.positions import Positions
from gesa.policies.learned.precedents import Precedents
from gesa.policies.learned.regression import Regression
from gesa.policies.learned.reversal import examine_falls
from gesa.policies.learned.rewards import BULK, SUCCESS, TAIL, Scale, Tail
from gesa.policies.learned.table import Table
from gesa.policies.learned.timeline import block_of
from gesa.policies.learned.tuner import Trials
from gesa.retrieval.columns import Rows
from gesa.retrieval.features import ACTION, SLOT, Floats

_LEAST_WEIGHT = 1e-9
_LEAST_FOR_TIME = 60  # episodes
_PASSES = 2
_NEARLY_ALL = 0.98  # of the episodes; if so many are mature, the rest are not worth another fit
_CALIBRATED = 5000  # the latest episodes


class Estimates(NamedTuple):
    """By candidate. Rewards are in the units of its Scale."""

    rewards: Floats
    errors: Floats  # standard errors, without what all the arms share
    margins: Floats  # standard errors, whole
    chances: Floats  # of success
    described: Floats | None  # their rows in the catalogue
    values: Floats  # the situation's features


class Model:
    """A function of its table, and of the examples that it has learned since, in their order."""

    support: Rows  # by arm: the episodes that have not been set aside
    successes: Rows  # among those
    _strays: Floats
    _is_binary: bool

    def __init__(self, table: Table, tau: float, room: int) -> None:
        """`tau` is in microseconds. It can learn `room` examples."""
        arrays, ranks, count = table.arrays, table.ranks, len(table.arms)
        self.scale = Scale(arrays["reward"], arrays["success"], arrays["traits"], table.arms)
        targets = self.scale.targets(arrays["reward"], arrays["success"])
        successes = targets[:, SUCCESS] + self.scale.means[SUCCESS] > 0.5
        times = np.sort(table.times)
        self._tau, self._newest = tau, int(times[-min(count, 4 + count // 50)])  # wrong clocks must not age the rest
        weights = np.maximum(
            np.exp(np.minimum(table.times - self._newest, 0) / tau) * arrays["base_weight"], _LEAST_WEIGHT
        )
        self._floor = self.scale.targets(np.minimum(arrays["reward"].min(keepdims=True), 0), np.zeros(1, bool))[0]
        self._floor[SUCCESS] = -self.scale.means[SUCCESS]
        self.positions, factors = None, np.ones(count)
        if (SLOT, True) in table.own:
            self.positions = Positions(table, targets[:, BULK], self._floor[BULK])
            factors = self.positions.of_episodes
            targets, weights = self._floor + (targets - self._floor) / factors[:, None], weights * factors
        design = Design(table, targets[:, BULK])
        self._projection = design.projection
        is_described = any(name.startswith(ACTION) for name, _ in table.own)
        self.catalogue = Catalogue(table, targets[:, BULK]) if is_described else None
        self.space = table.basis.space if table.basis else None
        self.trials = Trials(design, targets, weights)

        self.exploration = 0.0  # the share of decisions that a fall in rewards calls for
        self._levels, self._kept = steady(targets.shape[1]), np.ones(count)
        changes: list[Change] = []
        regression, observed = None, believable_times(table)
        if count >= _LEAST_FOR_TIME and times[0] < times[-1] and targets[:, BULK].any():
            maturity = maturity_of(table, observed, successes, targets[:, BULK])
            if maturity.settled >= _LEAST_FOR_TIME:
                changes, regression = self._follow_time(design, targets, weights, maturity, room)
        stretches = block_of(self._levels.starts, ranks)
        weights = np.maximum(weights * self._kept * self._levels.weights[stretches], _LEAST_WEIGHT)
        ordinary = self._levels.ordinary(targets, stretches)
        self._regression = regression = regression or Regression(design, ordinary, weights, room, self.catalogue)
        if self.catalogue:
            del self.catalogue.matrices

        predicted, recent = regression.left_out, ranks >= count - _CALIBRATED
        self._tail = Tail(ordinary[:, TAIL], predicted, table.arms, weights) if self.scale.has_tail else None
        estimates = self._levels.offsets[stretches, SUCCESS] + self._levels.slopes[stretches] * predicted[:, SUCCESS]
        self._calibration = Calibration(
            (estimates[recent] + self.scale.means[SUCCESS]) * factors[recent], successes[recent], weights[recent]
        )
        self.precedents = Precedents(table, regression, weights, room)

        current = self._kept > 0.5
        since = max([table.since or 0, *(int(times[c.rank]) for c in changes if not current[ranks < c.rank].any())])
        known = table.times[current], observed[current], successes[current], table.arms[current]
        self.delays = Delays(*known, len(table.types), since or None, self._levels.usual_span(times))
        rewards = targets[:, BULK] + (targets[:, TAIL] if self._tail else 0)
        typical = [rewards[kind].mean() if kind.any() else 0 for kind in (current & successes, current & ~successes)]
        self.worth_of_success = float(typical[0] - typical[1])
        self.changes = remarks.of_changes(table, changes)
        self._of_level = remarks.of_level(self._levels, times)

        self._level_times, self._times, self._groups = times[self._levels.starts], table.times, design.groups
        self._types, size = table.types, len(table.types) + 1
        self._counts = [np.bincount(table.arms[each], minlength=size) for each in (current, current & successes)]
        self.unlearn()

    @property
    def nbytes(self) -> int:
        return self._regression.nbytes + self.precedents.nbytes + self.trials.nbytes + 64 * len(self._times)

    @property
    def warnings(self) -> list[str]:
        return [*self.changes, *remarks.of_strays(self._strays), *self._of_level]

    def in_reward_units(self, rewards: Floats) -> Floats:
        mean = float(self.scale.means[BULK] + (self.scale.means[TAIL] if self._tail else 0))
        rewards = (rewards + mean) * self.scale.unit
        return rewards.clip(0, 1) if self._is_binary else rewards

    def learn(self, example: Example) -> None:
        """It counts as the fitted episodes of its time do."""
        arm = self.arms.setdefault(example.action_type, len(self.arms))
        if arm == len(self.support) - 1:
            self.support, self.successes = np.append(self.support, 0), np.append(self.successes, 0)
        time, kept = min(example.timestamp, example.order[0]), 1.0
        if arm < len(self._groups) and time < self._times[(rows := self._groups[arm])][-1]:
            kept = self._kept[rows][self._times[rows].searchsorted(time)]
        stretch = self._level_times[1:].searchsorted([time], "right")
        weight = math.exp(min(time - self._newest, 0) / self._tau) * example.base_weight * kept
        weight = max(weight * self._levels.weights[stretch[0]], _LEAST_WEIGHT)
        targets = self.scale.targets(reward := np.array([example.reward]), np.array([example.success]))
        self._strays = np.append(self._strays, reward[self.scale.are_strays(reward)])
        self._is_binary &= example.reward in (0, 1)
        if self.positions:
            factor = self.positions.factor(slot_of(example.situation))
            targets, weight = self._floor + (targets - self._floor) / factor, weight * factor
        values = self._projection.values(example.situation)
        described = self.catalogue.row_of(arm, example.situation) if self.catalogue else None
        self._regression.learn(arm, values, described, self._levels.ordinary(targets, stretch)[0], weight)
        self.precedents.learn(arm, example, values, weight)
        self.support[arm] += kept > 0.5
        self.successes[arm] += kept > 0.5 and example.success

    def unlearn(self) -> None:
        """Go back to the fit."""
        self.arms = {type: arm for arm, type in enumerate(self._types)}
        self.support, self.successes = (each.copy() for each in self._counts)
        self._strays, self._is_binary = self.scale.strays, self.scale.is_binary
        self._regression.unlearn()
        self.precedents.unlearn()

    def estimate(self, situation: FeatureVector, actions: list[Action], arms: Rows) -> Estimates:
        """In the first slot, at the level that has been usual of late. An action that it has not seen has arm -1."""
        described = self.catalogue.rows_of(actions, arms) if self.catalogue else None
        values, levels = self._projection.values(situation), self._levels
        predicted, variances, shared = self._regression.predict(values, arms, described)
        scatter = self._regression.scatter
        shared = (shared + variances) * scatter[np.minimum(arms, len(scatter) - 1)] - variances
        rewards, offsets, slope = predicted[:, BULK], levels.offsets[levels.usual], levels.slopes[levels.usual]
        if self._tail:
            rewards, variances, shared = self._tail.add_to(predicted, variances, shared, arms)
        chances = self._calibration.chances(
            offsets[SUCCESS] + slope * predicted[:, SUCCESS] + self.scale.means[SUCCESS]
        )
        errors, margins = (slope * np.sqrt(np.maximum(each, 1e-8)) for each in (variances, variances + shared))
        return Estimates(
            offsets.sum() - offsets[SUCCESS] + slope * rewards, errors, margins, chances, described, values
        )

    def _follow_time(
        self, design: Design, targets: Floats, weights: Floats, maturity: Maturity, room: int
    ) -> tuple[list[Change], Regression | None]:
        """Finds the levels, and what to forget. Also returns its last regression, if that can serve as it is."""
        shares, settled = maturity
        change, self.exploration = examine_falls(design, targets[:, BULK], shares, settled)
        changes, is_skewed = [change] if change else [], shares.mean() < _NEARLY_ALL
        self._kept = change.kept if change else self._kept
        for number in range(_PASSES + 1):
            kept = np.maximum(weights * self._kept, _LEAST_WEIGHT)
            mature = np.maximum(kept * shares, _LEAST_WEIGHT)
            regression = Regression(design, targets, mature if is_skewed else kept, room, self.catalogue)
            self._levels = find_levels(targets, regression.left_out, mature, design.arms, design.table.ranks, settled)
            if number == _PASSES or not (found := _changes(design, targets, regression, self._levels, mature, settled)):
                break
            changes += found
            self._kept = self._kept * np.prod([each.kept for each in found], 0)
        return changes, regression if len(self._levels.starts) == 1 and not is_skewed else None


def _changes(
    design: Design, targets: Floats, regression: Regression, levels: Levels, weights: Floats, settled: int
) -> list[Change]:
    stretches = block_of(levels.starts, design.table.ranks)
    rewards, weights = levels.ordinary(targets, stretches)[:, BULK], weights * levels.weights[stretches]
    return find_changes(design, rewards, regression, weights, levels.starts[1:], settled)
