"""Rewards as targets that no single value can wreck, and a tail that is put back as far as the evidence goes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gesa.retrieval.columns import STATED, Rows
from gesa.retrieval.features import Floats

BULK, SUCCESS, TAIL = range(3)

_LEAST_TAIL = 0.05  # of the rewards' variance
_LEAST_SPREAD = 1e-12  # of their size
_ONE_STRAY_IN = 5000
_STRAY = 4  # how far beyond all but the few most extreme rewards a stray lies, in spans of those


def cost_bar(rewards: Floats, successes: NDArray[Any], stated: NDArray[Any], arms: Rows) -> float | None:
    """Where all rewards are costs and no outcome states success, success is doing better than the average action."""
    if successes.any() or stated.any() or rewards.min() == rewards.max():
        return None
    counts = np.bincount(arms)
    return float((np.bincount(arms, rewards)[counts > 0] / counts[counts > 0]).mean())


class Scale:
    """The targets are centred: the winsorised reward in its standard deviations, success, and what was cut off."""

    def __init__(self, rewards: Floats, successes: NDArray[Any], traits: NDArray[Any], arms: Rows) -> None:
        ordered = np.sort(rewards)
        self.is_binary = bool(((rewards == 0) | (rewards == 1)).all())
        few = min(2 + len(rewards) // _ONE_STRAY_IN, len(rewards) - 1)
        self._range = low, high = ordered[few], ordered[-1 - few]
        self._reach = _STRAY * (high - low) if low < high else np.inf
        self.strays = rewards[self.are_strays(rewards)]
        rewards = self._capped(rewards)
        self._fences = _fences(ordered)
        self.has_tail = bool((rewards - rewards.clip(*self._fences)).var() > _LEAST_TAIL * rewards.var())
        self._fences = self._fences if self.has_tail else (-np.inf, np.inf)
        self.bar = cost_bar(rewards, successes, traits & STATED, arms)
        bulk = rewards.clip(*self._fences)
        # Rounding gives equal rewards a spread of their last digit, which is no unit.
        spread, size = float(bulk.std()), float(np.abs(bulk).max())
        self.unit = spread if spread > _LEAST_SPREAD * size else size or 1.0
        self.means = self._uncentred(rewards, successes).mean(0)

    def are_strays(self, rewards: Floats) -> NDArray[np.bool_]:
        return np.asarray(np.abs(rewards - rewards.clip(*self._range)) > self._reach)

    def _capped(self, rewards: Floats) -> Floats:
        return np.where(self.are_strays(rewards), rewards.clip(*self._range), rewards)

    def targets(self, rewards: Floats, successes: NDArray[Any]) -> Floats:
        return np.asarray((self._uncentred(rewards, successes) - self.means).clip(-1e6, 1e6))

    def _uncentred(self, rewards: Floats, successes: NDArray[Any]) -> Floats:
        rewards = self._capped(rewards)
        bulk = rewards.clip(*self._fences)
        targets = [
            bulk / self.unit,
            successes if self.bar is None else rewards > self.bar,
            (rewards - bulk) / self.unit,
        ]
        return np.array(targets[: 2 + self.has_tail]).T


class Tail:
    """What winsorising cut off. Actions are taken to share it, unless several large values say otherwise."""

    def __init__(self, tails: Floats, predicted: Floats, arms: Rows, weights: Floats) -> None:
        """`predicted` has the episodes' left-out predictions."""
        mass = np.bincount(arms, weights) + 1e-12

        def by_arm(values: Floats) -> Floats:
            return np.bincount(arms, weights * values) / mass

        self._slopes = np.zeros(predicted.shape[1])
        for target, least, most in (BULK, -1, np.inf), (TAIL, 0, 1):
            within = predicted[:, target] - by_arm(predicted[:, target])[arms]
            scores = weights * within * (tails - by_arm(tails)[arms])
            slope = scores.sum() / (weights @ within**2 + 1e-9) * _belief(scores.sum() ** 2 / (scores @ scores + 1e-12))
            self._slopes[target] = np.clip(slope, least, most)
            tails = tails - self._slopes[target] * predicted[:, target]

        means = by_arm(tails)
        own = by_arm(np.square(tails - means[arms]))
        pooled, others = own @ mass / mass.sum(), mass.sum() - mass + 1e-9
        doubts = np.maximum(own, pooled) / (mass + 1)
        beliefs = _belief(
            np.square(means - (means @ mass - means * mass) / others) / (doubts + pooled / others + 1e-12)
        )
        common = np.average(means, weights=mass * (1.001 - beliefs))
        self._means = np.append(common + beliefs * (means - common), common)
        self._doubts = np.append(doubts, pooled)
        self._beliefs = np.append(beliefs, 0)
        self._noise = float(pooled)

    def add_to(self, predicted: Floats, variances: Floats, shared: Floats, arms: Rows) -> tuple[Floats, Floats, Floats]:
        """The whole reward by candidate, with both kinds of variance."""
        arms = np.minimum(arms, len(self._means) - 1)
        growth = (1 + self._slopes[BULK]) ** 2 + self._slopes[TAIL] ** 2 * self._noise
        believed = self._doubts[arms] * np.maximum(self._beliefs[arms], 0.1)
        rewards = predicted[:, BULK] + predicted @ self._slopes + self._means[arms]
        return rewards, variances * growth + believed, shared * growth + self._doubts[arms] - believed


def _belief(squared_scores: Any) -> Any:
    """From none at 1.6 standard errors to whole at 2.5."""
    return np.clip((squared_scores - 2.5) / 3.75, 0, 1)


def _fences(ordered: Floats) -> tuple[float, float]:
    """Tukey's, around all but the commonest value, which is often 0, and is itself always within."""
    values, counts = np.unique(ordered, return_counts=True)
    mode = values[counts.argmax()]
    rest = ordered[ordered != mode] if len(values) > 1 else ordered
    first, third = rest[len(rest) // 4], rest[3 * len(rest) // 4]
    return min(mode, first - 1.5 * (third - first)), max(mode, third + 1.5 * (third - first))
