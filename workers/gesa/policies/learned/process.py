"""A sparse Gaussian process, by the subset of regressors."""

import numpy as np

from gesa.retrieval.features import Floats

_RATIOS = np.geomspace(0.03, 3000, 16)[:, None]  # of the signal's variance to the noise's
_LEAST_RATIO = 0.5  # however flat it has looked so far, the rest may not be


class GaussianProcess:
    """Inputs are multiplied by their scales, so a scale of 0 leaves one out. The evidence sets the noise."""

    def __init__(self, inputs: Floats, rewards: Floats, weights: Floats, landmarks: Floats, scales: Floats) -> None:
        self._used = np.flatnonzero(scales)
        self._scales, self._landmarks = scales[self._used], (landmarks * scales)[:, self._used]
        whitening = np.linalg.inv(np.linalg.cholesky(self.kernel(landmarks) + 1e-6 * np.eye(len(landmarks)))).T
        columns = self.kernel(inputs) @ whitening
        powers, turn = np.linalg.eigh((weighted := columns.T * weights) @ columns)
        powers, crosses = np.maximum(powers, 0), turn.T @ (weighted @ rewards)
        noises = (weights @ rewards**2 - (crosses**2 / (powers + 1 / _RATIOS)).sum(1)).clip(1e-9) / weights.sum()
        evidences = -(weights.sum() * np.log(noises) + np.log1p(powers * _RATIOS).sum(1)) / 2
        at = int(evidences.argmax())
        self.evidence = float(evidences[at])
        precisions = powers + 1 / max(_RATIOS[at, 0], _LEAST_RATIO)
        self._turn = whitening @ turn
        self._mean, self._deviations = crosses / precisions, np.sqrt(noises[at] / precisions)

    def kernel(self, inputs: Floats) -> Floats:
        """By input and landmark."""
        points = inputs[:, self._used] * self._scales
        halves = (np.square(each).sum(1) / 2 for each in (points, self._landmarks))
        return np.asarray(np.exp(points @ self._landmarks.T - np.add.outer(*halves)))

    def mean(self, inputs: Floats) -> Floats:
        return np.asarray(self.kernel(inputs) @ (self._turn @ self._mean))

    def sample(self, boldness: float, dice: np.random.Generator) -> Floats:
        """A plausible function, as a weight for each landmark."""
        return np.asarray(
            self._turn @ (self._mean + boldness * self._deviations * dice.standard_normal(len(self._mean)))
        )
