"""Finds the moment when the world changed, so that what was learned before it can be set aside."""

import numpy as np
from numpy.typing import NDArray

from gesa.policies.learned.encoding import Matrix
from gesa.retrieval.features import Floats

_LEAST_BEFORE = 40
_SPANS = (12, 24, 48, 96, 192, 384)
_STAGES = 12
_RIDGE = 5
_EVIDENCE = 13  # a log-likelihood ratio
_LEAST_RISE = 0.1


def last_change(design: Matrix, arms: NDArray[np.intp], rewards: Floats) -> int:
    """The first episode of the present regime, or 0. The episodes are in the order of their actions."""
    low, high = np.quantile(rewards, [0.005, 0.995])
    scaled = np.clip((rewards - low) / ((high - low) or 1), 0, 1)
    start = 0
    while len(scaled) - start >= _LEAST_BEFORE + _SPANS[0]:
        found = _sharpest_change(scaled[start:], _forecasts(design[start:], arms[start:], scaled[start:]))
        if not found:
            break
        start += found
    return start


def _forecasts(design: Matrix, arms: NDArray[np.intp], rewards: Floats) -> Floats:
    """Each reward, as a small regression on the earlier stages alone would have foreseen it."""
    count, size = design.shape
    length = -(-count // _STAGES)
    mean = rewards.mean()
    forecasts = np.full(count, mean)
    for arm in np.flatnonzero(np.bincount(arms) > 3):
        rows = np.flatnonzero(arms == arm)
        stages = rows // length
        positions = np.arange(len(rows)) - np.searchsorted(stages, stages)
        padded = np.zeros((_STAGES, positions.max() + 1, size + 1), np.float32)
        padded[stages, positions, :-1], padded[stages, positions, -1] = design[rows], rewards[rows] - mean
        sums = (padded[:, :, :-1].transpose(0, 2, 1) @ padded).cumsum(0, dtype=np.float64)
        sums[1:], sums[0] = sums[:-1], 0
        coefficients = np.linalg.solve(sums[:, :, :-1] + _RIDGE * np.eye(size), sums[:, :, -1:])
        forecasts[rows] += (padded[:, :, :-1] @ coefficients)[stages, positions, 0]
    return np.asarray(np.clip(forecasts, 0, 1))


def _sharpest_change(rewards: Floats, forecasts: Floats) -> int:
    """Where rewards fell though the forecasts did not, or where the forecasts' errors leapt."""
    series = np.array([1 - rewards, np.square(rewards - forecasts), 1 - forecasts])
    totals = np.pad(series.cumsum(1), ((0, 0), (1, 0)))
    means = series[:2].mean(1, keepdims=True)
    dispersion = np.maximum(series[:2].var(1, keepdims=True) / (means * (1 - means) + 1e-9), [[0.05], [0.4]])
    best, where = float(_EVIDENCE), 0
    for span in _SPANS:
        cuts = np.arange(len(rewards) - span, _LEAST_BEFORE - 1, -max(span // 12, 2))
        if not len(cuts):
            break
        lengths = np.minimum(cuts, 4 * span)
        before = (totals[:, cuts] - totals[:, cuts - lengths]) / lengths
        after = (totals[:, cuts + span] - totals[:, cuts]) / span
        rise = after - before
        both = (before[:2] * lengths + after[:2] * span) / (lengths + span)
        evidence = (lengths * _divergence(before[:2], both) + span * _divergence(after[:2], both)) / dispersion
        evidence *= rise[:2] > _LEAST_RISE
        evidence[0] *= rise[2] < rise[0] / 2
        if evidence.max() > best:
            best, where = evidence.max(), int(cuts[evidence.max(0).argmax()])
    return where


def _divergence(p: Floats, q: Floats) -> Floats:
    p, q = np.clip(p, 1e-9, 1 - 1e-9), np.clip(q, 1e-9, 1 - 1e-9)
    return np.asarray(p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q)))
