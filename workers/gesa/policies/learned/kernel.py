"""What counts as near, and how much neighbours count: chosen by predicting episodes from the others."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gesa.policies.learned.encoding import Matrix
from gesa.retrieval.columns import Rows
from gesa.retrieval.features import Floats

_WIDTHS = np.array([0.02, 0.05, 0.15, 0.5], np.float32)  # two random episodes are 2 apart, squared
_DOUBTS = np.array([0.001, 0.01, 0.1, 1.0, 8.0])
_RIVALRIES = np.array([0, 0.3, 1])
_POWERS = (0.15, 0.7)  # how far the metric follows the regression's view of which features matter
_TRIALS = 256
_MOST_RIVALS = 1500  # successes that a trial is compared with
_SURE = 2  # standard errors
_FARTHEST = 1000  # its eighth power still is a normal float32; subnormal ones are very slow


class Kernel(NamedTuple):
    """Where only one action can be right, as in routing, one's success is the others' failure: that is rivalry."""

    metric: Matrix  # a factor for each column
    width: float = 1.0
    doubt: float = np.inf  # the weight of the view that the regression is right as it is
    rivalry: float = 0.0  # the weight of another action's success, as a failure of this one
    gain: float = 0.0  # the variance that the correction explains


def closeness(squared_distances: Matrix, width: float | Matrix) -> Matrix:
    """Like a bell nearby, but with a tail, so that sparse regions still have neighbours."""
    weights: Matrix = squared_distances * np.asarray(0.25 / width, np.float32)
    weights += 1
    weights.clip(1, _FARTHEST, out=weights)
    np.reciprocal(weights, out=weights)
    for _ in range(3):
        weights *= weights
    return weights


def squared_distances(some: Matrix, others: Matrix) -> Matrix:
    """Between rows."""
    distances = (-2 * some) @ others.T
    distances += np.einsum("ij,ij->i", others, others)
    distances += np.einsum("ij,ij->i", some, some)[:, None]
    return distances


def choose_kernel(
    design: Matrix, evidence: Matrix, shortfalls: Floats, arms: Sequence[slice], relevance: Floats
) -> Kernel:
    """None, unless it clearly beats the regression alone.

    The evidence is by episode: its weight, that if it is a success, and its weighted residual. A shortfall is the
    residual that the episode would have had as a failure.
    """
    stride = len(design) // _TRIALS + 1
    trials = [np.arange(arm.stop - 1, arm.start - 1, -stride) for arm in arms]
    tried, spreads = np.concatenate(trials), design[::stride].var(0)
    owners = np.repeat(np.arange(len(arms)), [arm.stop - arm.start for arm in arms])
    successes = np.flatnonzero(evidence[:, 1])
    step = len(successes) // _MOST_RIVALS + 1
    successes = successes[::step]
    is_own = owners[tried, None] == owners[successes]
    best = None
    for power in _POWERS:
        importance = relevance**power
        metric = np.sqrt(importance / max(importance @ spreads, 1e-12)).astype(np.float32)
        points = design * metric
        own = np.concatenate([_sums(points, evidence, arm, rows) for arm, rows in zip(arms, trials, strict=True)], 1)
        distances = squared_distances(points[tried], points[successes])
        distances[is_own] = np.inf
        rivals = np.array([closeness(distances, width) @ evidence[successes, 1] * step for width in _WIDTHS])
        rivals = _RIVALRIES[:, None, None, None] * rivals[:, None]  # by rivalry, width, doubt and trial
        corrections = (own[:, None, :, 2] + rivals * shortfalls[tried]) / (
            own[:, None, :, 0] + rivals + _DOUBTS[:, None]
        )
        gains = corrections * (2 * evidence[tried, 2] - corrections * evidence[tried, 0])
        merits = gains.mean(-1)
        at, plain = (
            np.unravel_index(merits.argmax(), merits.shape),
            (0, *np.unravel_index(merits[0].argmax(), merits[0].shape)),
        )
        at = at if _is_clear(gains[at] - gains[plain], 1) else plain
        best = best or Kernel(metric)
        if _is_clear(gains[at], _SURE) and merits[at] > best.gain:
            best = Kernel(metric, *map(float, (_WIDTHS[at[1]], _DOUBTS[at[2]], _RIVALRIES[at[0]], merits[at])))
    assert best
    return best


def _sums(points: Matrix, evidence: Matrix, arm: slice, trials: Rows) -> Matrix:
    """Of the evidence of the action's other episodes, by width and trial."""
    distances = squared_distances(points[trials], points[arm])
    distances[np.arange(len(trials)), trials - arm.start] = np.inf
    return closeness(distances, _WIDTHS[:, None, None]) @ evidence[arm]


def _is_clear(gains: Floats, errors: float) -> bool:
    return bool(gains.mean() > errors * gains.std() / np.sqrt(len(gains)))
