"""From means and variances to probabilities: an upper confidence bound, then a softmax, so that they are exact."""

import numpy as np

from gesa.learning import parameters as p
from gesa.learning.dataset import Floats


def probabilities(means: Floats, variances: Floats, optimism: Floats | float, trials: Floats, heat: float) -> Floats:
    """The last axis of each array is the candidates. `optimism` is in standard errors, and `heat` from 0 to 1.

    `trials` are the shares of decisions in which each candidate is to be tried whatever its estimate.
    """
    errors = np.sqrt(variances)
    # One that is known far less well than another gets more, or early bad luck could last for ever (Lai, 1987).
    neglect = np.log((errors + 1e-300) / (errors.min(-1, keepdims=True) + 1e-300))
    bounds = means + optimism * errors * np.sqrt(1 + p.NEGLECT * neglect**2)
    best = bounds.argmax(-1)[..., None]
    gaps, margins = (
        bounds - np.take_along_axis(bounds, best, -1),
        np.hypot(errors, np.take_along_axis(errors, best, -1)),
    )
    weights = np.exp(gaps / (p.SOFTNESS * margins + 1e-300))
    fixed = trials + (p.LEAST_EXPLORATION + p.HOT_EXPLORATION * heat) / means.shape[-1]
    fixed = fixed / np.maximum(fixed.sum(-1, keepdims=True), 1)
    return np.asarray(fixed + weights * (1 - fixed.sum(-1, keepdims=True)) / weights.sum(-1, keepdims=True))
