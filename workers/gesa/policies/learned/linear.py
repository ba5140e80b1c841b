"""Bayesian ridge regressions, one for each action, around one that they share.

How much each column may matter is estimated from the evidence and shared by the actions, so a few telling features
among many idle ones are found quickly.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gesa.policies.learned.encoding import Matrix
from gesa.retrieval.columns import Rows
from gesa.retrieval.features import Floats

_ROUNDS = 5
_PULL = 1.2  # of each column's variance towards the typical one, in actions' worth of evidence
_KIND_PULL = 6  # the same, towards that of its kind
# Variances, as shares of the reward's. The first three are only where the evidence starts from.
_BEND = 0.07  # of a number's bend, against its slope
_SHARED = 0.1  # of what the actions share, against what is their own
_INTERCEPT = 0.5
_UNTRIED = 0.05  # the least for the intercept of an untried action
_FEW = 4  # divided by the episodes, the least for any intercept
_LEAST_NOISE = 0.05


class Sums(NamedTuple):
    """Weighted, for each action. Column 0 is the intercept, and target 0 the reward."""

    grams: Floats
    crosses: Floats
    squares: float
    weight: float


def sum_up(
    design: Matrix, targets: Floats, weights: Floats, arms: Sequence[slice], grams: Floats | None = None
) -> Sums:
    """The Gram matrices can be reused for other targets."""
    if grams is None:
        roots = np.sqrt(weights).astype(np.float32)[:, None]
        grams = np.array([(rows := design[arm] * roots[arm]).T @ rows for arm in arms], np.float64)
    weighted = (targets * weights[:, None]).astype(np.float32)
    crosses = np.array([design[arm].T @ weighted[arm] for arm in arms], np.float64)
    return Sums(grams, crosses, float(weights @ np.square(targets[:, 0])), float(weights.sum()))


class Linear:
    """Variances are in units of the reward's. The last action is one that has never been tried."""

    coefficients: Floats  # by action, column and target
    covariances: Floats  # given the shared coefficients
    shared: Floats
    freedom: Floats  # by action: the effective number of coefficients

    def __init__(self, sums: Sums, bends: Floats, kinds: Rows, share: float) -> None:
        """Columns of one kind, such as the values of one string, probably matter alike.

        `share` is how much of the usual differences between the actions is expected, as another part may hold the rest.
        """
        self._untried = _UNTRIED * share
        self._kinds = kinds
        size = sums.grams.shape[1]
        self._shape = np.where(bends, _BEND, 1.0)
        self.own, self.common, self.noise = self._shape / size * share, self._shape / size * _SHARED, 0.7
        self.own[0], self.common[0] = _INTERCEPT * share**0.5, 1
        self.fit(sums, _ROUNDS)

    def fit(self, sums: Sums, rounds: int) -> None:
        """Goes on from the variances that it has."""
        for _ in range(rounds):
            self._reweigh(sums)
        self._solve(sums)
        self.freedom = np.maximum(1 - np.einsum("aii->ai", self.covariances) * self.noise / self.own, 0).sum(1)
        self.coefficients = np.concatenate((self.coefficients, self.shared[None]))
        self.covariances = np.concatenate((self.covariances * self.noise, np.diag(self.own)[None]))
        self.covariances[-1, 0, 0] = max(self.own[0], self._untried)

    def fitted(self, design: Matrix, arms: Sequence[slice]) -> Floats:
        coefficients = self.coefficients.astype(np.float32)
        return np.concatenate([design[rows] @ coefficients[arm] for arm, rows in enumerate(arms)], dtype=np.float64)

    def predict(self, row: Floats) -> tuple[Floats, Floats, Floats]:
        """By action: the targets, and the variance of the reward's estimate that is its own, and that is shared."""
        spreads = self.covariances @ row
        pulls = spreads / self.own
        return row @ self.coefficients, spreads @ row, ((pulls @ self._shared_covariance) * pulls).sum(1)

    def add_arm(self) -> None:
        self.coefficients = np.concatenate((self.coefficients, self.coefficients[-1:]))
        self.covariances = np.concatenate((self.covariances, self.covariances[-1:]))

    def learn(self, arm: int, row: Floats, surprise: Floats, noise: float) -> float:
        """A Kalman step. Returns the surprise's variance."""
        spread = self.covariances[arm] @ row
        total = float(noise + spread @ row)
        self.coefficients[arm] += np.outer(spread / total, surprise)
        self.covariances[arm] -= np.outer(spread / total, spread)
        return total

    def _solve(self, sums: Sums) -> Floats:
        """Returns the variances of the shared coefficients."""
        ridge = self.noise / self.own
        self.covariances = np.linalg.inv(sums.grams + np.diag(ridge))
        alone = self.covariances @ sums.crosses
        pooled = len(sums.grams) * np.diag(ridge) - self.covariances.sum(0) * np.outer(ridge, ridge)
        inverse = np.linalg.inv(pooled + np.diag(self.noise / self.common))
        self.shared = inverse @ (ridge[:, None] * alone.sum(0))
        self.coefficients = alone + self.covariances @ (ridge[:, None] * self.shared)
        self._shared_covariance = inverse * self.noise
        return np.asarray(self._shared_covariance.diagonal())

    def _reweigh(self, sums: Sums) -> None:
        """One step of MacKay's evidence maximisation."""
        shared_variances = self._solve(sums)
        reward = self.coefficients[:, :, 0]
        used = np.maximum(1 - np.einsum("aii->ai", self.covariances) * self.noise / self.own, 0).sum(0)
        used_shared = np.maximum(1 - shared_variances / self.common, 0)
        self.own = self._variances(np.square(reward - self.shared[:, 0]).sum(0), used, self.own)
        self.common = self._variances(np.square(self.shared[:, 0]), used_shared, self.common)
        self.own[0], self.common[0] = max(self.own[0], min(self._untried, _FEW / (sums.weight + 1))), 1
        fitted = np.einsum("ai,ai", reward, 2 * sums.crosses[:, :, 0] - (sums.grams @ reward[:, :, None])[:, :, 0])
        self.noise = max((sums.squares - fitted + 2) / (max(sums.weight - used.sum(), 0) + 2), _LEAST_NOISE)

    def _variances(self, squares: Floats, used: Floats, before: Floats) -> Floats:
        shape, kinds = self._shape, self._kinds
        typical = np.exp(np.log(before / shape)[1:].mean()) * shape if len(shape) > 1 else before
        of_kind = (np.bincount(kinds, squares)[kinds] + _PULL * typical) / (np.bincount(kinds, used)[kinds] + _PULL)
        pulled = (squares + _KIND_PULL * of_kind) / (used + _KIND_PULL)
        return np.asarray(np.clip(np.where(np.bincount(kinds)[kinds] > 1, pulled, of_kind), 1e-6, 10))
