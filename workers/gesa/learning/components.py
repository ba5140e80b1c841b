"""The principal components of contexts, which need no rewards to be found.

An embedding gives linear ones. Many numbers give those of a kernel (Schölkopf and others, 1998), by Nyström's method.
Contexts that cluster tend to call for one action, and a few such columns let a regression see that from little news.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gesa.learning import parameters as p
from gesa.learning.dataset import Contexts, Dataset, Floats, Indices, Matrix

PIECE = 16_384  # rows that are transformed at once
CURVE = 2**30  # the kind of the kernel's components
_HUGE = 1e100


class Projection(NamedTuple):
    """Components are not whitened: the strong ones count for more, as noise has none."""

    centre: Matrix
    axes: Matrix  # (dimensions, components), scaled to a mean variance of 1

    def apply(self, rows: Matrix) -> Matrix:
        return (rows - self.centre) @ self.axes


class Landmarks(NamedTuple):
    """Some contexts, by whose closeness any other is described."""

    numbers: Indices  # the features that count
    centres: Floats
    scales: Floats
    turn: Matrix  # from standard scores to points
    points: Matrix
    projection: Projection  # of the closeness to each of those

    def components(self, values: Floats) -> Matrix:
        """Takes values of shape (features, rows), and returns an array of shape (rows, components)."""
        pieces = (values[self.numbers, at : at + PIECE].T for at in range(0, values.shape[1] or 1, PIECE))
        points = (_scores(each, self.centres, self.scales) @ self.turn for each in pieces)
        found = np.concatenate([self.projection.apply(_closeness(each, self.points)) for each in points])
        found[np.isnan(values[self.numbers]).all(0)] = np.nan  # the centre is no average context
        return found


class Basis(NamedTuple):
    """What is added to a context's own features."""

    of_embeddings: Projection | None
    of_numbers: Landmarks | None

    @property
    def kinds(self) -> Indices:
        """Returns a label for each component. Those that share one probably matter alike."""
        embedded = self.of_embeddings.axes.shape[1] if self.of_embeddings else 0
        curved = self.of_numbers.projection.axes.shape[1] if self.of_numbers else 0
        bands = np.searchsorted(p.COMPONENT_BANDS, np.arange(embedded), "right")
        return np.append(CURVE + 1 + bands, np.full(curved, CURVE))

    def values(self, contexts: Contexts) -> Floats:
        """Returns the features' values, followed by the components."""
        added = [self.of_embeddings.apply(contexts.embeddings).T] if self.of_embeddings else []
        added += [self.of_numbers.components(contexts.values).T] if self.of_numbers else []
        return np.concatenate((contexts.values, *added)) if added else contexts.values


def fit_basis(dataset: Dataset) -> Basis:
    """It goes by a sample of the contexts."""
    embeddings, features = dataset.embeddings, dataset.features
    given = np.flatnonzero(~np.isnan(embeddings[:, :1]).all(1))
    of_embeddings = (
        _fit_projection(embeddings[_some(given, 2000)], p.COMPONENTS, p.EMPHASIS) if len(given) > 1 else None
    )
    numbers = np.flatnonzero(features.are_numbers)
    sample = features.values[:, _some(np.arange(len(dataset.actions)), 500)][numbers].T.clip(-_HUGE, _HUGE)
    return Basis(of_embeddings, _fit_landmarks(numbers, sample))


def _fit_landmarks(numbers: Indices, sample: Floats) -> Landmarks | None:
    vary = np.fmin.reduce(sample) < np.fmax.reduce(sample)
    if vary.sum() < p.MANY_NUMBERS:
        return None
    centres, scales = np.nanmean(sample[:, vary], 0), np.maximum(np.nanstd(sample[:, vary], 0), 1 / _HUGE)
    scores = _scores(sample[:, vary], centres, scales)
    turn = _fit_projection(scores, p.CURVES + 8, 0.5).axes
    # Numbers that do not move together have no clusters. Chance's largest factor is Marchenko and Pastur's.
    factor = (scores @ turn[:, 0]).var() / np.square(turn[:, 0]).sum()
    if factor < p.LEAST_FACTOR * (1 + (scores.shape[1] / len(scores)) ** 0.5) ** 2:
        return None
    turn /= np.sqrt((scores @ turn).var(0).sum())
    points = _some(everywhere := scores @ turn, p.CURVE_LANDMARKS)
    powers, vectors = np.linalg.eigh(_closeness(points, points).astype(float))
    whitening = (vectors / np.sqrt(powers + 1e-3)).astype(np.float32)
    closeness = _closeness(everywhere, points)
    axes = whitening @ _fit_projection(closeness @ whitening, p.CURVES).axes
    return Landmarks(numbers[vary], centres, scales, turn, points, Projection(closeness.mean(0), axes))


def _fit_projection(sample: Matrix, most: int, emphasis: float = 0) -> Projection:
    """It uses subspace iteration (Halko and others, 2011). Each axis is stretched by this power of its spread."""
    centre = sample.mean(0)
    scale = float(np.abs(sample - centre).max()) or 1.0
    sample = (sample - centre) / np.float32(scale)
    axes = np.random.default_rng(0).standard_normal((len(centre), min(most + 8, *sample.shape)), np.float32)
    for _ in range(2):
        axes = np.linalg.qr(sample.T @ (sample @ axes))[0]
    projected = (sample @ axes).astype(np.float64)
    variances, turn = np.linalg.eigh(projected.T @ projected / len(sample))
    count = min(max(int(np.count_nonzero(variances > 1e-5 * variances[-1])), 1), most)
    variances = np.maximum(variances[::-1][:count], 1e-30)
    stretches = (variances / variances[0]) ** (emphasis / 2)
    unit = max(scale * float(np.mean(variances * stretches**2)) ** 0.5 if variances[0] > 1e-30 else 1, 1e-20)
    return Projection(centre, (axes @ turn[:, ::-1][:, :count] * stretches / unit).astype(np.float32))


def _scores(values: Floats, centres: Floats, scales: Floats) -> Matrix:
    return np.where(np.isnan(values), 0, ((values.clip(-_HUGE, _HUGE) - centres) / scales).clip(-4, 4)).astype(
        np.float32
    )


def _closeness(points: Matrix, others: Matrix) -> Matrix:
    distances = np.square(points).sum(1)[:, None] + np.square(others).sum(1) - 2 * points @ others.T
    return np.asarray(np.exp(-np.float32(p.CURVE_SHARPNESS) * np.minimum(distances, 40)))


def _some(rows: NDArray[Any], most: int) -> NDArray[Any]:
    return rows[:: len(rows) // most + 1]
