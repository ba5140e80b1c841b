"""Platt scaling, which makes a chance of success out of a regression's estimate of it."""

import numpy as np

from gesa.retrieval.features import Floats

_AS_IT_IS = np.array([0.0, 1.0])
_PRIOR = 10 * np.eye(2)
_STEPS = 4


class Calibration:
    """A logistic regression of success on the estimate's log odds, whose prior leaves them as they are."""

    def __init__(self, estimates: Floats, successes: Floats, weights: Floats) -> None:
        rate = (weights @ successes + 0.5) / (weights.sum() + 1)
        self._bounds = min(0.02, rate / 5), 1 - min(0.02, (1 - rate) / 5)
        self._coefficients = _AS_IT_IS.copy()
        columns = np.array([np.ones(len(estimates)), self._log_odds(estimates)])
        for _ in range(_STEPS):
            chances = self.chances(estimates)
            gradient = columns @ (weights * (successes - chances)) - _PRIOR @ (self._coefficients - _AS_IT_IS)
            step = np.linalg.solve(columns * (weights * chances * (1 - chances)) @ columns.T + _PRIOR, gradient)
            self._coefficients += step / max(1, 2 * np.abs(step).max())
            self._coefficients[1] = max(self._coefficients[1], 0.3)

    def chances(self, estimates: Floats) -> Floats:
        return np.asarray(1 / (1 + np.exp(-self._coefficients[0] - self._coefficients[1] * self._log_odds(estimates))))

    def _log_odds(self, estimates: Floats) -> Floats:
        chances = np.minimum(np.maximum(estimates, self._bounds[0]), self._bounds[1])
        return np.asarray(np.log(chances / (1 - chances)))
