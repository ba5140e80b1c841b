"""Tells an outage from a change of the best actions, where rewards fall while the advice is being followed.

Both look alike until other actions are tried. So a fall calls for exploration, and the past is given up only once the
actions that used to pay are beaten by others at the same time. Residuals cannot show this, as a flexible model would
fit both the old and the new best actions, each of which was hardly tried in the other's time.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gesa.policies.learned.design import Design
from gesa.policies.learned.encoding import Matrix
from gesa.policies.learned.forgetting import Change
from gesa.policies.learned.timeline import block_of, level_starts
from gesa.retrieval.columns import Rows
from gesa.retrieval.features import Floats

_LEAST_FALL = 0.25
_LEAST_BEFORE = 40
_FALLS_TRIED = 4
_COLUMNS = 32
_NUMBERS, _BINS = 4, 8
_BEFORE = 2000  # episodes
_HORIZONS = 150, 600, 5000
_AT_ONE_TIME = 25  # episodes
_SURE = 2.3  # standard errors
_ALLOWED = 1.5  # standard errors of those, at most, for the lead that is missing
_PATIENCE = 800  # episodes, after which a fall calls for no more exploration


class Fall(NamedTuple):
    """What the falls in reward come to."""

    change: Change | None = None
    exploration: float = 0.0  # a share of the decisions


class _Lead(NamedTuple):
    """Of the usual actions over the others at the same time."""

    size: float
    error: float
    earned: float  # by the usual actions
    scatter: float  # of the rewards

    @property
    def score(self) -> float:
        return self.size / self.error


def examine_falls(design: Design, rewards: Floats, weights: Floats, settled: int) -> Fall:
    """The latest that is a reversal counts."""
    ranks = design.table.ranks
    starts = level_starts(rewards - np.average(rewards, weights=weights), weights, ranks, settled)
    if len(starts) == 1:
        return Fall()
    in_time = np.argsort(ranks)[:settled]
    rewards, stretches = rewards - rewards.min(), block_of(starts, ranks)
    means = np.bincount(stretches, weights * rewards) / np.bincount(stretches, weights + 1e-12) + 1e-9
    peaks = _peaks(means)
    depths = (1 - means / means[peaks]) * (starts >= _LEAST_BEFORE)
    falls = np.flatnonzero(depths > _LEAST_FALL).tolist()
    exploration = 0.0
    for at in sorted({*falls[-2:], *sorted(falls, key=lambda at: means[at] - means[at - 1])[:_FALLS_TRIED]})[::-1]:
        start = _exact_start(rewards[in_time], int(starts[at]), (means[at] + means[at - 1]) / 2)
        before, after = in_time[max(start - _BEFORE, 0) : start], in_time[start : start + _HORIZONS[-1]]
        led, leads = _usual_actions(design, rewards, before, after)
        then, now = _lead(rewards[before], led), [_lead(rewards[after[:count]], leads[:count]) for count in _HORIZONS]
        if (beaten := max(_beaten(then, each) for each in now)) > _SURE and then.score > 1:
            chance = 1 / (1 + math.exp(max(1.5 * (_SURE**2 - beaten**2), -9)))
            fallen = _fallen_arms(design, rewards, before[led], after[: _HORIZONS[0]][leads[: _HORIZONS[0]]])
            return Fall(Change(start, 1 - chance * ((ranks < start) & fallen[design.arms])), exploration)
        if at == falls[-1] and means[-1] < (1 - _LEAST_FALL) * means[peaks[at]] and now[-1].score < _SURE:
            patience = _PATIENCE + 2 * (starts[at] - starts[peaks[at] + 1])  # a slow descent shows late
            exploration = min(1.5 * depths[at], 0.85) * max(1 - (settled - start) / patience, 0)
    return Fall(None, exploration)


def _peaks(means: Floats) -> Rows:
    """The stretch from which each one's descent began, as a drift comes in steps that are each too small."""
    begins = np.append(True, means[1:] > means[:-1])
    return np.asarray(np.flatnonzero(begins)[begins.cumsum() - 1])


def _exact_start(rewards: Floats, near: int, middle: float) -> int:
    """By the cumulative sum, within the blocks on either side."""
    reach = max(len(rewards) // 150, 12)
    first = max(near - reach, 1)
    return first + int(
        np.append(0, (rewards[first : near + reach - 1] - middle).cumsum())[: len(rewards) - first].argmax()
    )


def _usual_actions(design: Design, rewards: Floats, before: Rows, after: Rows) -> tuple[NDArray[np.bool_], ...]:
    """Whether each episode took the action that earned the most in such situations before, by ridge regression."""
    columns, later = _situations(design, before), _situations(design, after)
    recent = columns * np.exp(np.arange(-len(before), 0) / (_BEFORE / 3)).astype(np.float32)[:, None]
    earnings = np.zeros((len(before), len(design.groups)), np.float32)
    earnings[np.arange(len(before)), design.arms[before]] = rewards[before]
    pulls = recent @ np.linalg.inv(recent.T @ columns + 3 * np.eye(columns.shape[1], dtype=np.float32))
    coefficients = pulls.T @ earnings
    # Without its own reward, or a lucky action would seem to have led.
    then = columns @ coefficients - (pulls * columns).sum(1, keepdims=True) * earnings
    return then.argmax(1) == design.arms[before], (later @ coefficients).argmax(1) == design.arms[after]


def _situations(design: Design, rows: Rows) -> Matrix:
    """The first columns, and the first numbers' ranges, as an action may be the usual one in several."""
    binned = [design.factor(each, _BINS) for each in list(filter(design.is_number, design.varied))[:_NUMBERS]]
    ranges = [np.eye(factor.size, dtype=np.float32)[levels[rows]] for factor, levels in binned]
    return np.hstack([design.matrix[rows, :_COLUMNS], *ranges])


def _lead(rewards: Floats, leads: NDArray[np.bool_]) -> _Lead:
    """By Mantel and Haenszel's weights."""
    strata = np.arange(len(rewards)) // _AT_ONE_TIME
    counts = np.bincount(strata)
    spreads, shares = (each - (np.bincount(strata, each) / counts)[strata] for each in (rewards, leads * 1.0))
    variance = (np.bincount(strata, spreads**2) * np.bincount(strata, shares**2) / np.maximum(counts - 1, 1)).sum()
    mass = float(shares @ shares) + 1e-9
    earned, scatter = rewards @ (shares * leads) / mass + 1e-9, math.sqrt(variance / mass) + 1e-9
    return _Lead(float(rewards @ shares / mass), math.sqrt(variance + 1e-12) / mass, float(earned), scatter)


def _beaten(then: _Lead, now: _Lead) -> float:
    """How surely, in standard errors. A small defeat will do where an outage would have left them a clear lead."""
    left = (then.size - then.error) * min(now.earned / then.earned, now.scatter / then.scatter, 1)
    return max(-now.score, min(left / now.error - now.score - 1, _ALLOWED - now.score))


def _fallen_arms(design: Design, rewards: Floats, before: Rows, after: Rows) -> NDArray[np.bool_]:
    """All of them, unless the fall is that of one action, or of a minority."""
    width = len(design.groups)
    counts = np.array([np.bincount(design.arms[rows], minlength=width) for rows in (before, after)]) + 1e-9
    then, now = np.array([np.bincount(design.arms[rows], rewards[rows], width) for rows in (before, after)]) / counts
    fallen = (then - now > 1.5 * np.sqrt((1 / counts).sum(0))) & (now < (1 - _LEAST_FALL) * then)
    steady = (counts.min(0) >= 5) & (now > (1 - _LEAST_FALL) * then)
    return np.asarray(fallen if fallen.sum() == 1 or fallen.sum() < steady.sum() else np.ones(width, bool))
