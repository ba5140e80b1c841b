"""Bayesian ridge regressions, one for each action, around one that they share.

How much each column may matter is estimated from the evidence and shared by the actions, so a few telling features
among many idle ones are found quickly.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gesa.policies.learned.encoding import Matrix
from gesa.retrieval.features import Floats

_ROUNDS = 5
_PULL = 1.2  # of each column's variance towards the typical one, in actions' worth of evidence
# Variances, as shares of the reward's. All but the last are only where the evidence starts from.
_BEND = 0.07  # of a number's bend, against its slope
_SHARED = 0.1  # of what the actions share, against what is their own
_INTERCEPT = 0.5
_LEAST_NOISE = 0.05


class Sums(NamedTuple):
    """Weighted, for each action. Column 0 is the intercept; target 0 is the reward and 1 success."""

    grams: Floats
    crosses: Floats
    squares: float
    weight: float


def sum_up(design: Matrix, targets: Matrix, weights: Matrix, arms: Sequence[slice]) -> Sums:
    roots = np.sqrt(weights)[:, None]
    rows, wanted = design * roots, targets * roots
    grams = np.array([rows[arm].T @ rows[arm] for arm in arms], np.float64)
    crosses = np.array([rows[arm].T @ wanted[arm] for arm in arms], np.float64)
    return Sums(grams, crosses, float(np.square(wanted[:, 0]).sum()), float(weights.sum()))


class Linear:
    """The last action is one that has never been tried."""

    coefficients: Floats  # by action, column and target
    covariances: Floats
    shared: Floats

    def __init__(self, sums: Sums, bends: Floats) -> None:
        size = sums.grams.shape[1]
        shape = np.where(bends, _BEND, 1.0)
        self.own, self.common, self.noise = shape / size, shape / size * _SHARED, 0.7
        self.own[0], self.common[0] = _INTERCEPT, 1
        for _ in range(_ROUNDS):
            self._reweigh(sums, shape)
        self._solve(sums)
        self.coefficients = np.concatenate((self.coefficients, self.shared[None]))
        self.covariances = np.concatenate((self.covariances * self.noise, np.diag(self.own)[None]))

    def predict(self, row: Floats) -> tuple[Floats, Floats]:
        """Each action's two targets, and the variance of its reward's estimate."""
        return row @ self.coefficients, self.covariances @ row @ row

    def add_arm(self) -> None:
        self.coefficients = np.concatenate((self.coefficients, self.coefficients[-1:]))
        self.covariances = np.concatenate((self.covariances, self.covariances[-1:]))

    def learn(self, arm: int, row: Floats, targets: Floats, weight: float) -> None:
        spread = self.covariances[arm] @ row
        gain = spread * (weight / (self.noise + weight * (spread @ row)))
        self.coefficients[arm] += np.outer(gain, targets - row @ self.coefficients[arm])
        self.covariances[arm] -= np.outer(gain, spread)

    def _solve(self, sums: Sums) -> Floats:
        """Returns the variances of the shared coefficients."""
        ridge = self.noise / self.own
        self.covariances = np.linalg.inv(sums.grams + np.diag(ridge))
        alone = self.covariances @ sums.crosses
        pooled = len(sums.grams) * np.diag(ridge) - self.covariances.sum(0) * np.outer(ridge, ridge)
        inverse = np.linalg.inv(pooled + np.diag(self.noise / self.common))
        self.shared = inverse @ (ridge[:, None] * alone.sum(0))
        self.coefficients = alone + self.covariances @ (ridge[:, None] * self.shared)
        return np.asarray(inverse.diagonal() * self.noise)

    def _reweigh(self, sums: Sums, shape: Floats) -> None:
        """One step of MacKay's evidence maximisation."""
        shared_variances = self._solve(sums)
        reward = self.coefficients[:, :, 0]
        used = np.maximum(1 - np.einsum("aii->ai", self.covariances) * self.noise / self.own, 0).sum(0)
        used_shared = np.maximum(1 - shared_variances / self.common, 0)
        self.own = _variances(np.square(reward - self.shared[:, 0]).sum(0), used, self.own, shape)
        self.common = _variances(np.square(self.shared[:, 0]), used_shared, self.common, shape)
        self.own[0], self.common[0] = max(self.own[0], _INTERCEPT * 0.1), 1
        fitted = np.einsum("ai,ai", reward, 2 * sums.crosses[:, :, 0] - (sums.grams @ reward[:, :, None])[:, :, 0])
        self.noise = max((sums.squares - fitted + 2) / (max(sums.weight - used.sum(), 0) + 2), _LEAST_NOISE)


def _variances(squares: Floats, used: Floats, before: Floats, shape: Floats) -> Floats:
    typical = np.exp(np.log(before / shape)[1:].mean()) * shape if len(shape) > 1 else before
    return np.asarray(np.clip((squares + _PULL * typical) / (used + _PULL), 1e-6, 10))
