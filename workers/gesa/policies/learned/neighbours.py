"""Corrects the regression by how wrong it was on the most similar episodes of the same action."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gesa.policies.learned.encoding import Matrix
from gesa.retrieval.features import Floats

_WIDTHS = np.array([0.02, 0.05, 0.15, 0.5], np.float32)  # two random episodes are 2 apart, squared
_DOUBTS = np.array([0.001, 0.01, 0.1, 1.0, 8.0])
_POWERS = (0.15, 0.7)  # how far the metric follows the regression's view of which features matter
_TRIALS = 256
_SURE = 2  # standard errors
_FARTHEST = 1000  # its eighth power still is a normal float32; subnormal ones are very slow


class Kernel(NamedTuple):
    metric: Matrix  # a factor for each column
    width: float = 1.0
    doubt: float = np.inf  # the weight of the view that the regression is right as it is
    gain: float = 0.0  # the variance that the correction explains


def closeness(squared_distances: Matrix, width: float) -> Matrix:
    """Like a bell nearby, but with a tail, so that sparse regions still have neighbours."""
    weights = squared_distances * np.float32(0.25 / width)
    weights += 1
    weights.clip(1, _FARTHEST, out=weights)
    np.reciprocal(weights, out=weights)
    for _ in range(3):
        weights *= weights
    return weights


def choose_kernel(
    design: Matrix, residuals: Matrix, weights: Matrix, arms: Sequence[slice], relevance: Floats
) -> Kernel:
    """The one that best predicts episodes from the others; none, unless it clearly beats the regression alone."""
    stride = len(design) // _TRIALS + 1
    spreads = design[::stride].var(0)
    best = None
    for power in _POWERS:
        importance = relevance**power
        metric = np.sqrt(importance / max(importance @ spreads, 1e-12)).astype(np.float32)
        gains = np.concatenate([_gains(design[arm] * metric, residuals[arm], weights[arm], stride) for arm in arms], 2)
        merits = gains.mean(2)
        width, doubt = np.unravel_index(merits.argmax(), merits.shape)
        merit = merits[width, doubt]
        clear = merit > _SURE * gains[width, doubt].std() / np.sqrt(gains.shape[2])
        if best is None:
            best = Kernel(metric)
        if clear and merit > best.gain:
            best = Kernel(metric, float(_WIDTHS[width]), float(_DOUBTS[doubt]), float(merit))
    assert best
    return best


def _gains(points: Matrix, residuals: Matrix, weights: Matrix, stride: int) -> Floats:
    """The squared error saved on each trial episode, by width and doubt."""
    trials = np.arange(len(points) - 1, -1, -stride)
    norms = np.einsum("ij,ij->i", points, points)
    distances = (-2 * points[trials]) @ points.T
    distances += norms
    distances += norms[trials, None]
    distances[np.arange(len(trials)), trials] = np.inf
    evidence = np.stack((weights * residuals, weights), 1)
    sums = np.array([closeness(distances, width) @ evidence for width in _WIDTHS])[:, None]
    corrections = sums[..., 0] / (sums[..., 1] + _DOUBTS[:, None])
    return np.asarray(weights[trials] * corrections * (2 * residuals[trials] - corrections))
