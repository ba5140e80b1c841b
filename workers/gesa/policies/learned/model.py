"""Fits the examples, and estimates what each action would earn in a situation."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import islice, pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gesa.policies.learned.censoring import Delays
from gesa.policies.learned.change import last_change
from gesa.policies.learned.encoding import Encoder, Matrix, tabulate
from gesa.policies.learned.examples import Example, FeatureVector
from gesa.policies.learned.linear import Linear, sum_up
from gesa.policies.learned.neighbours import Kernel, choose_kernel, closeness
from gesa.retrieval.features import Floats

ROOM = 32  # examples that a model can take after its fit

_MOST_COLUMNS = 128
_MOST_CELLS = 300_000  # in all the actions' covariances together
_CHANGE_COLUMNS = 16
_INTERCEPT = np.ones(1)
_LOCAL_DOUBT = 0.3  # how much of the kernel's gain counts as doubt where it has no neighbours


class Estimates(NamedTuple):
    """By arm; the last is for any action that the model has not seen. Rewards are in standard deviations."""

    rewards: Floats
    errors: Floats
    chances: Floats  # of success
    nearness: Matrix  # by example


class Model:
    support: NDArray[np.intp]  # examples by arm
    _linear: Linear
    _kernel: Kernel
    _axes: NDArray[np.intp]  # the columns that the kernel's metric uses
    _fitted: int
    _fresh_arms: Matrix  # for each example learned since the fit, 1 at its arm
    # These four are by example, with room for those to come.
    _points: Matrix
    _norms: Matrix
    _arm_of: NDArray[np.intp]
    _evidence: Matrix  # the weight, then each target's weighted residual

    def __init__(self, examples: Sequence[Example], tau: float, since: int | None = None) -> None:
        """`since` is when the first outcome was observed, if there were earlier ones. Times are in microseconds."""
        examples = sorted(examples, key=attrgetter("timestamp"))
        self.arms = {type: arm for arm, type in enumerate(sorted({example.action_type for example in examples}))}
        arms = np.array([self.arms[example.action_type] for example in examples])
        outcomes = np.array([[example.reward for example in examples], [example.success for example in examples]]).T
        self._means = outcomes.mean(0)
        self._scales = np.array([outcomes[:, 0].std() or abs(self._means[0]) or 1, 1])
        targets = ((outcomes - self._means) / self._scales).astype(np.float32)
        design = self._design(examples, arms, targets[:, 0])

        start = last_change(design[:, :_CHANGE_COLUMNS], arms, outcomes[:, 0])
        self.changed_at = examples[start].timestamp if start else None
        self._before_change = examples[:start]
        kept = start + np.argsort(arms[start:], kind="stable")
        self.examples = [examples[row] for row in kept.tolist()]
        self._tau, self._newest = (
            tau,
            examples[-min(len(examples), 3)].timestamp,
        )  # one wrong clock must not age the rest
        self._fit(design[kept], arms[kept], targets[kept], self._weigh(self.examples))

        self.delays = Delays(self.examples, arms[kept], len(self.arms), self.changed_at if start else since)
        rewards, success = outcomes[start:, 0], outcomes[start:, 1] > 0
        typical = [rewards[kind].mean() if kind.any() else 0 for kind in (success, ~success)]
        self.worth_of_success = float(typical[0] - typical[1]) / self._scales[0]
        self._as_fitted = deepcopy((self.arms, self.support, self._linear))

    @property
    def nbytes(self) -> int:
        return self._points.nbytes + 2 * self._linear.covariances.nbytes + 80 * len(self.examples)

    def in_reward_units(self, rewards: Floats) -> Floats:
        return np.asarray(rewards * self._scales[0] + self._means[0])

    def learn(self, example: Example) -> None:
        """Up to ROOM times."""
        if self.changed_at is not None and example.timestamp < self.changed_at:
            return
        arm = self.arms.setdefault(example.action_type, len(self.arms))
        if arm == len(self.support) - 1:
            self._linear.add_arm()
            self.support = np.append(self.support, 0)
        row, at, weight = self._row(example.situation), len(self.examples), float(self._weigh([example])[0])
        targets = np.clip(([example.reward, example.success] - self._means) / self._scales, -1e6, 1e6)
        self._linear.learn(arm, row, targets, weight)
        point = self._points[:, at] = (row * self._kernel.metric)[self._axes]
        self._norms[at], self._arm_of[at] = point @ point, arm
        self._evidence[:, at] = weight, *(weight * (targets - row @ self._linear.coefficients[arm]))
        self._fresh_arms[at - self._fitted] = np.arange(self._fresh_arms.shape[1]) == arm
        self.examples.append(example)
        self.support[arm] += 1

    def unlearn(self) -> None:
        """Go back to the fit."""
        self.arms, self.support, self._linear = deepcopy(self._as_fitted)
        del self.examples[self._fitted :]

    def estimate(self, situation: FeatureVector) -> Estimates:
        row, count, kernel = self._row(situation), len(self.examples), self._kernel
        predicted, variances = self._linear.predict(row)
        point = (row * kernel.metric).astype(np.float32)[self._axes]
        distances = (-2 * point) @ self._points[:, :count]
        distances += self._norms[:count]
        distances += point @ point
        nearness = closeness(distances, kernel.width)
        if kernel.gain:
            sums = self._by_arm(self._evidence[:, :count] * nearness)
            total = sums[0] + kernel.doubt
            predicted += (sums[1:] / total).T
            variances = (variances + _LOCAL_DOUBT * kernel.gain) * kernel.doubt / total
        chances = np.minimum(np.maximum(predicted[:, 1] + self._means[1], 0), 1)
        return Estimates(predicted[:, 0], np.sqrt(np.maximum(variances, 1e-8)), chances, nearness)

    def nearest(self, estimates: Estimates, arm: int, count: int) -> list[tuple[Example, float]]:
        """The action's examples that weigh most in this situation, with their weights."""
        rows = np.flatnonzero(self._arm_of[: len(self.examples)] == arm)[::-1]
        weights = estimates.nearness[rows] * self._evidence[0, rows].astype(np.float64)
        if len(rows) > count:
            heavy = weights >= np.partition(weights, -count)[-count]
            rows, weights = rows[heavy], weights[heavy]
        best = np.argsort(-weights, kind="stable")[:count]
        return [
            (self.examples[row], weight)
            for row, weight in zip(rows[best].tolist(), weights[best].tolist(), strict=True)
        ]

    def last_before_change(self, action_type: str, count: int) -> list[tuple[Example, float]]:
        """What there is to show of an action that has not been tried since."""
        own = (example for example in reversed(self._before_change) if example.action_type == action_type)
        return [(example, 1.0) for example in islice(own, count)]

    def _design(self, examples: Sequence[Example], arms: NDArray[np.intp], rewards: Matrix) -> Matrix:
        """An intercept, then the most telling columns first, centred."""
        table = tabulate([example.situation for example in examples])
        self._encoder = Encoder(table)
        columns = self._encoder.columns(table.values)
        centres = columns.mean(1)
        columns -= centres[:, None]
        room = min(_MOST_COLUMNS, max(int((_MOST_CELLS / len(self.arms)) ** 0.5), 8))
        self._chosen = np.argsort(-_signal(columns, arms, rewards), kind="stable")[: room - 1]
        self._centres = centres[self._chosen]
        design = np.ones((len(examples), len(self._chosen) + 1), np.float32)
        design[:, 1:] = columns[self._chosen].T
        return design

    def _fit(self, design: Matrix, arms: NDArray[np.intp], targets: Matrix, weights: Matrix) -> None:
        """The rows are grouped by arm."""
        edges = np.searchsorted(arms, np.arange(len(self.arms) + 1))
        groups = [slice(*pair) for pair in pairwise(edges.tolist())]
        bends = np.append(False, self._encoder.bends[self._chosen])
        self._linear = linear = Linear(sum_up(design, targets, weights, groups), bends)
        coefficients = linear.coefficients.astype(np.float32)
        residuals = targets - np.concatenate([design[rows] @ coefficients[arm] for arm, rows in enumerate(groups)])
        relevance = (linear.own + linear.common) * ~bends
        relevance[0] = 0
        tried = [rows for rows in groups if rows.start < rows.stop]
        self._kernel = choose_kernel(design, residuals[:, 0], weights, tried, relevance)

        self._axes = np.flatnonzero(self._kernel.metric)
        self._points = _with_room(design[:, self._axes] * self._kernel.metric[self._axes]).T.copy()
        self._norms = np.einsum("ij,ij->j", self._points, self._points)
        self._arm_of = _with_room(arms)
        self._evidence = _with_room(np.column_stack((weights, residuals * weights[:, None]))).T.copy()
        self._fitted, self._tried = len(arms), np.flatnonzero(np.diff(edges))
        self._fresh_arms = np.zeros((ROOM, len(self.arms) + ROOM + 1), np.float32)
        self._starts = edges[self._tried]
        self.support = np.append(np.diff(edges), 0)

    def _by_arm(self, values: Matrix) -> Floats:
        sums = np.zeros((len(values), len(self.arms) + 1))
        sums[:, self._tried] = np.add.reduceat(values[:, : self._fitted], self._starts, 1)
        sums += values[:, self._fitted :] @ self._fresh_arms[: values.shape[1] - self._fitted, : sums.shape[1]]
        return sums

    def _row(self, situation: FeatureVector) -> Floats:
        return np.concatenate((_INTERCEPT, self._encoder.encode(situation)[self._chosen] - self._centres))

    def _weigh(self, examples: Sequence[Example]) -> Matrix:
        ages = np.maximum(self._newest - np.array([example.timestamp for example in examples]), 0) / self._tau
        weights = np.exp(-ages) * [example.base_weight for example in examples]
        return np.asarray(np.maximum(weights, 1e-9), np.float32)


def _signal(columns: Matrix, arms: NDArray[np.intp], rewards: Matrix) -> Floats:
    """How much of the reward each column explains alone, action by action."""
    busiest = np.argsort(-np.bincount(arms), kind="stable")[:32]
    members = (arms[:, None] == busiest).astype(np.float32)
    counts = members.sum(0)
    centred = members * (rewards[:, None] - rewards @ members / counts)
    spreads = np.square(columns) @ members - np.square(columns @ members) / counts
    return np.asarray((np.square(columns @ centred) / (spreads + 1)).sum(1), np.float64)


def _with_room(array: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate((array, np.zeros((ROOM, *array.shape[1:]), array.dtype)))
