"""Corrects the regression by how wrong it was on the most similar episodes of the same action."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gesa.policies.learned.design import Design
from gesa.policies.learned.encoding import Matrix
from gesa.retrieval.features import Floats

_WIDTHS = np.array([0.02, 0.05, 0.15, 0.5], np.float32)  # two random episodes are 2 apart, squared
_DOUBTS = np.array([0.001, 0.01, 0.1, 1.0, 8.0])
_POWERS = (0.15, 0.7)  # how far the metric follows the regression's view of which features matter
_MOST_HELD = 10_000
_LEAST_WEIGHT = 0.02  # of the typical; near enough, even a lighter episode would outweigh the regression
_LOCAL_DOUBT = 0.3  # how much of the kernel's gain counts as doubt where it has no neighbours
_COMPARED = 600  # of an action's episodes, for the fitted values
_TRIALS = 256
_SURE = 2  # standard errors
_FARTHEST = 1000  # its eighth power still is a normal float32; subnormal ones are very slow


class Kernel(NamedTuple):
    """What counts as near."""

    metric: Matrix  # a factor for each column
    width: float = 1.0
    doubt: float = np.inf  # the weight of the view that the regression is right as it is
    gain: float = 0.0  # the variance that the correction explains


class Neighbours:
    """A kernel regression of the residuals of the latest episodes, with room for more."""

    def __init__(self, design: Design, residuals: Floats, weights: Floats, relevance: Floats, room: int) -> None:
        ranks = design.table.ranks
        is_held = (ranks >= len(ranks) - _MOST_HELD) & (
            weights >= _LEAST_WEIGHT * weights[ranks >= len(ranks) - 99].max()
        )
        self._rows = rows = np.flatnonzero(is_held)
        edges = np.searchsorted(design.arms[rows], np.arange(len(design.groups) + 1))
        self._tried = np.flatnonzero(np.diff(edges))
        self._starts = edges[self._tried]
        self._groups = [slice(*pair) for pair in pairwise([*self._starts.tolist(), len(rows)])]
        evidence = np.column_stack((weights[rows], residuals[rows] * weights[rows, None])).astype(np.float32)
        matrix = design.matrix[rows]
        self.kernel = _choose_kernel(
            matrix, residuals[rows, 0].astype(np.float32), evidence[:, 0], self._groups, relevance
        )
        self._axes = np.flatnonzero(self.kernel.metric * self.kernel.gain)
        self._points = np.pad(matrix[:, self._axes] * self.kernel.metric[self._axes], ((0, room), (0, 0))).T.copy()
        self._norms = np.einsum("ij,ij->j", self._points, self._points)
        self._evidence = np.pad(evidence, ((0, room), (0, 0))).T.copy()  # the weight, then the weighted residuals
        self._fresh_arms = np.zeros(room, np.intp)
        self._count = len(rows)

    @property
    def nbytes(self) -> int:
        return self._points.nbytes + self._evidence.nbytes + 12 * len(self._norms)

    def add_left_out(self, fitted: Floats) -> None:
        """Adds to each held episode's fitted values the correction that the others would give it."""
        for rows in self._groups if self.kernel.gain else ():
            others = np.arange(rows.start, rows.stop, (rows.stop - rows.start) // _COMPARED + 1)
            distances = self._points[:, rows].T @ (-2 * self._points[:, others])
            distances += self._norms[others]
            distances += self._norms[rows, None]
            distances[others - rows.start, np.arange(len(others))] = np.inf
            sums = closeness(distances, self.kernel.width) @ self._evidence[:, others].T
            fitted[self._rows[rows]] += sums[:, 1:] / (sums[:, :1] + self.kernel.doubt)

    def correct(self, row: Floats, predicted: Floats, variances: Floats) -> Floats:
        """Corrects each arm's predictions in place, and returns its variances."""
        kernel, held, count = self.kernel, len(self._rows), self._count
        if not kernel.gain:
            return variances
        point = (row * kernel.metric).astype(np.float32)[self._axes]
        distances = (-2 * point) @ self._points[:, :count]
        distances += self._norms[:count]
        distances += point @ point
        evidence = self._evidence[:, :count] * closeness(distances, kernel.width)
        sums = np.zeros((len(predicted), len(evidence)))
        sums[self._tried] = np.add.reduceat(evidence[:, :held], self._starts, 1).T
        np.add.at(sums, self._fresh_arms[: count - held], evidence[:, held:].T.astype(np.float64))
        total = sums[:, 0] + kernel.doubt
        predicted += sums[:, 1:] / total[:, None]
        return np.asarray((variances + _LOCAL_DOUBT * kernel.gain) * kernel.doubt / total)

    def learn(self, arm: int, row: Floats, residuals: Floats, weight: float) -> None:
        at = self._count
        point = self._points[:, at] = (row * self.kernel.metric)[self._axes]
        self._norms[at], self._fresh_arms[at - len(self._rows)] = point @ point, arm
        self._evidence[:, at] = weight, *(weight * residuals)
        self._count += 1

    def unlearn(self) -> None:
        self._count = len(self._rows)


def closeness(squared_distances: Matrix, width: float) -> Matrix:
    """Like a bell nearby, but with a tail, so that sparse regions still have neighbours."""
    weights = squared_distances * np.float32(0.25 / width)
    weights += 1
    weights.clip(1, _FARTHEST, out=weights)
    np.reciprocal(weights, out=weights)
    for _ in range(3):
        weights *= weights
    return weights


def _choose_kernel(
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
