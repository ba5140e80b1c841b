"""Corrects the regression by how wrong it was on the most similar episodes."""

from itertools import pairwise

import numpy as np

from gesa.policies.learned.design import Design
from gesa.policies.learned.kernel import choose_kernel, closeness, squared_distances
from gesa.policies.learned.rewards import SUCCESS
from gesa.retrieval.columns import Rows
from gesa.retrieval.features import Floats

_MOST_HELD = 10_000
_LEAST_WEIGHT = 0.02  # of the latest episodes'; near enough, even a lighter one would outweigh the regression
_LOCAL_DOUBT = 0.3  # how much of the kernel's gain counts as doubt where it has no neighbours
_COMPARED = 600  # of an action's episodes, for the fitted values


class Neighbours:
    """A kernel regression of the residuals of the latest episodes, with room for more."""

    def __init__(
        self, design: Design, targets: Floats, residuals: Floats, weights: Floats, relevance: Floats, room: int
    ) -> None:
        ages = len(weights) - design.table.ranks
        self._rows = rows = np.flatnonzero((ages <= _MOST_HELD) & (weights >= _LEAST_WEIGHT * weights[ages < 99].max()))
        edges = np.searchsorted(design.arms[rows], np.arange(len(design.groups) + 1))
        self._tried = np.flatnonzero(np.diff(edges))
        self._starts = edges[self._tried]
        self._groups = [slice(*pair) for pair in pairwise([*self._starts.tolist(), len(rows)])]
        matrix, targets, residuals, weights = design.matrix[rows], targets[rows], residuals[rows], weights[rows]
        successes = targets[:, SUCCESS] > 0
        self._failure = np.average(targets, 0, np.where(successes, 0, weights) + 1e-30)
        evidence = np.multiply(np.column_stack((np.ones(len(rows)), successes, residuals)), weights[:, None]).astype(
            np.float32
        )
        shortfalls = (self._failure - targets + residuals)[:, 0]
        self.kernel = choose_kernel(matrix, evidence, shortfalls, self._groups, relevance)
        self._axes = np.flatnonzero(self.kernel.metric * self.kernel.gain)
        self._points = np.pad(matrix[:, self._axes] * self.kernel.metric[self._axes], ((0, room), (0, 0))).T.copy()
        self._norms = np.einsum("ij,ij->j", self._points, self._points)
        self._evidence = np.pad(evidence, ((0, room), (0, 0))).T.copy()
        self._fresh_arms = np.zeros(room, np.intp)
        self._count = len(rows)

    @property
    def nbytes(self) -> int:
        return self._points.nbytes + self._evidence.nbytes + 12 * len(self._norms)

    def add_left_out(self, fitted: Floats) -> None:
        """Adds to each held episode's fitted values the correction that its action's other episodes would give it."""
        for rows in self._groups if self.kernel.gain else ():
            others = np.arange(rows.start, rows.stop, (rows.stop - rows.start) // _COMPARED + 1)
            distances = squared_distances(self._points[:, rows].T, self._points[:, others].T)
            distances[others - rows.start, np.arange(len(others))] = np.inf
            sums = closeness(distances, self.kernel.width) @ self._evidence[:, others].T
            fitted[self._rows[rows]] += sums[:, 2:] / (sums[:, :1] + self.kernel.doubt)

    def correct(self, row: Floats, candidates: Rows, arms: int, predicted: Floats, variances: Floats) -> Floats:
        """Corrects each candidate's predictions in place, and returns its variances."""
        kernel, held, count = self.kernel, len(self._rows), self._count
        if not kernel.gain:
            return variances
        point = (row * kernel.metric).astype(np.float32)[self._axes]
        distances = (-2 * point) @ self._points[:, :count]
        distances += self._norms[:count]
        distances += point @ point
        evidence = self._evidence[:, :count] * closeness(distances, kernel.width)
        sums = np.zeros((arms, len(evidence)))
        sums[self._tried] = np.add.reduceat(evidence[:, :held], self._starts, 1).T
        np.add.at(sums, self._fresh_arms[: count - held], evidence[:, held:].T.astype(np.float64))
        rivals, sums = kernel.rivalry * (sums[:, 1].sum() - sums[candidates, 1]), sums[candidates]
        total = sums[:, 0] + rivals + kernel.doubt
        predicted += (sums[:, 2:] + rivals[:, None] * (self._failure - predicted)) / total[:, None]
        return np.asarray((variances + _LOCAL_DOUBT * kernel.gain) * kernel.doubt / total)

    def learn(self, arm: int, row: Floats, targets: Floats, residuals: Floats, weight: float) -> None:
        at = self._count
        point = self._points[:, at] = (row * self.kernel.metric)[self._axes]
        self._norms[at], self._fresh_arms[at - len(self._rows)] = point @ point, arm
        self._evidence[:, at] = weight, weight * (targets[SUCCESS] > 0), *(weight * residuals)
        self._count += 1

    def unlearn(self) -> None:
        self._count = len(self._rows)
