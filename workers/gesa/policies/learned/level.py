"""Time's own term. When all actions do better or worse together, that says nothing of which is best."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gesa.policies.learned.timeline import block_of, level_starts
from gesa.retrieval.columns import Rows
from gesa.retrieval.features import Floats

_SLOPE_DOUBT = 0.04  # a variance
_LEAST_SLOPE = 1e-3
_APART = 3  # standard errors
_RECENT = 0.2  # of the episodes


class Levels(NamedTuple):
    """Stretches of time. In each, a target is its offset plus the slope times what it is in ordinary times."""

    starts: Rows  # ranks
    offsets: Floats  # by stretch and target
    slopes: Floats
    weights: Floats  # while everything fails, an episode tells nothing
    usual: int  # the stretch whose level is typical of late

    def ordinary(self, targets: Floats, stretches: Rows) -> Floats:
        return (targets - self.offsets[stretches]) / self.slopes[stretches, None]

    def usual_span(self, times: NDArray[np.int64]) -> tuple[int, int] | None:
        """From the episodes' times in order. None if the level has never moved."""
        edges = [*times[self.starts].tolist(), np.iinfo(np.int64).max]
        return (edges[self.usual], edges[self.usual + 1]) if len(self.starts) > 1 else None


def steady(targets: int) -> Levels:
    """One stretch, which changes nothing."""
    return Levels(np.zeros(1, np.intp), np.zeros((1, targets)), np.ones(1), np.ones(1), 0)


def find_levels(targets: Floats, predicted: Floats, weights: Floats, arms: Rows, ranks: Rows, settled: int) -> Levels:
    """`predicted` is by a regression that has no term for time."""
    floor = targets[:, 0].min()
    rewards, expected = targets[:, 0] - floor, np.maximum(predicted[:, 0] - floor, 0)
    residuals = targets[:, 0] - predicted[:, 0]
    starts = level_starts(residuals - np.average(residuals, weights=weights), weights, ranks, settled)
    if len(starts) == 1:
        return steady(targets.shape[1])
    stretches, noise = block_of(starts, ranks), float(np.average(residuals**2, weights=weights))
    weights = weights * _moved_together(rewards, expected, weights, noise, stretches, arms) + 1e-12
    mass = np.bincount(stretches, weights)

    def means(values: Floats) -> Floats:
        return np.bincount(stretches, weights * values) / mass

    # The contrasts shrink with the level, as in a partial outage, unless the episodes show that they do not.
    ratios = np.maximum(means(rewards) / (means(expected) + 1e-9), _LEAST_SLOPE)
    least, most, prior = np.minimum(ratios, 1), np.clip(ratios, 1, 4), noise / _SLOPE_DOUBT / mass
    contrasts = expected - means(expected)[stretches]
    slopes = ((means(contrasts * rewards) + prior * least) / (means(contrasts**2) + prior + 1e-12)).clip(least, most)
    offsets = np.array([means(own) - slopes * means(each) for own, each in zip(targets.T, predicted.T, strict=True)]).T
    recent = np.sort(offsets[stretches[(ranks >= settled - max(_RECENT * settled, 150)) & (ranks < settled)], 0])
    usual = int(np.flatnonzero(offsets[:, 0] == recent[len(recent) // 2])[-1])
    return Levels(starts, offsets, slopes, np.minimum(slopes**2 / least, 1), usual)


def _moved_together(
    rewards: Floats, expected: Floats, weights: Floats, noise: float, stretches: Rows, arms: Rows
) -> Floats:
    """0 for the episodes of an action that moved while the others stayed, however much of the traffic it has."""
    width, each = int(arms.max()) + 1, np.arange(stretches.max() + 1)
    cells = stretches * width + arms
    sums = np.array([np.bincount(cells, weights * v, len(each) * width) for v in (rewards, expected, 1)])
    sums = sums.reshape(3, len(each), width) + 1e-9
    ratios = sums[0].sum(1) / sums[1].sum(1)
    order = ratios.argsort()
    mass = sums[2].sum(1)[order].cumsum()
    usual, together = ratios[order][mass.searchsorted(mass[-1] / 2)], np.ones((len(each), width))
    for _ in range(min(width - 1, 3)):
        rest = (sums * together).sum(2, keepdims=True) - sums + 1e-9
        with np.errstate(divide="ignore", invalid="ignore"):
            own, others = sums[0] / sums[1], rest[0] / rest[1]
            scores = np.square(own - others) / (noise * (sums[2] / sums[1] ** 2 + rest[2] / rest[1] ** 2))
        scores = np.nan_to_num(scores) * together * (np.abs(others - usual) < np.abs(own - usual) / 2)
        worst = scores.argmax(1)
        together[each, worst] *= scores[each, worst] < _APART**2
    return np.asarray(together.ravel()[cells])
