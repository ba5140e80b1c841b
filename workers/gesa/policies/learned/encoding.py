"""Raw features to the columns of a regression, whatever their units, types and gaps."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gesa.retrieval.columns import Rows
from gesa.retrieval.features import Floats

Matrix = NDArray[np.float32]

MOST_LEVELS = 24  # a string with more values has no columns, but a table of effects

_MOST_COLUMNS = 640
_SCALE_SAMPLE = 512
_LINEAR_WITHIN = 3.0  # standard deviations; outliers beyond are drawn in
_LIMIT = 8.0
_LONGEST = 30  # of a component
_LEVEL_HEIGHT = 1.5  # puts two unlike strings about as far apart as two random numbers


class Encoder:
    """A number gives two columns: its standard score, and that score's size, for effects that bend.

    A string gives a column for each common value, and a number that is sometimes missing one that says so.
    """

    def __init__(
        self, values: Floats, levels: Sequence[tuple[Floats, Rows]], are_numbers: Sequence[bool], most_levels: int
    ) -> None:
        """`levels` has the features' distinct values, with their counts. Any further ones are a vector's components."""
        numbers: list[tuple[int, float, float]] = []
        flags: list[tuple[int, int, float]] = []  # minus the count, the feature and the value
        for feature, ((found, counts), is_number) in enumerate(zip(levels, are_numbers, strict=False)):
            known = int(counts.sum())
            if is_number and known < values.shape[1]:
                flags.append((-known, feature, np.nan))
            if is_number and len(found) > 1:
                numbers.append((feature, *centre_and_scale(values[feature])))
            elif not is_number and len(found) <= most_levels:
                pairs = zip(counts.tolist(), found.tolist(), strict=True)
                flags += [(-count, feature, value) for count, value in pairs if 1 < count < values.shape[1]]
        flags = sorted(flags)[: max(_MOST_COLUMNS - 2 * len(numbers), _MOST_COLUMNS // 4)]
        self._numbers = np.array([feature for feature, _, _ in numbers], np.intp)
        self._centres = np.array([centre for _, centre, _ in numbers])
        self._scales = np.array([scale for _, _, scale in numbers])
        self._flagged = np.array([feature for _, feature, _ in flags], np.intp)
        self._levels = np.array([level for _, _, level in flags])
        self._missing = np.isnan(self._levels)
        # By column: the feature that it comes from, and whether it is a number's size.
        self._components = np.arange(len(levels), len(values))
        self.features = np.concatenate((self._numbers, self._numbers, self._flagged, self._components))
        self.bends = np.repeat([False, True, False], [len(numbers), len(numbers), len(flags) + len(self._components)])

    def columns(self, values: Floats) -> Matrix:
        """From a table's values, or from one situation's. The result has a row for each column of the regression."""
        scores = (values[self._numbers].T - self._centres) / self._scales
        sizes = np.fmax(np.minimum(np.abs(scores), _LIMIT), 0.0)  # fmax makes NaN 0
        sizes = np.arcsinh(sizes.astype(np.float32) / _LINEAR_WITHIN) * _LINEAR_WITHIN
        parts = [np.copysign(sizes, scores).T, sizes.T]
        if len(self._levels):
            given = values[self._flagged].T
            levels = (given == self._levels) | (np.isnan(given) & self._missing)
            parts.append(levels.T * np.float32(_LEVEL_HEIGHT))
        if len(self._components):
            parts.append(np.nan_to_num(values[self._components]).clip(-_LONGEST, _LONGEST))
        return np.concatenate(parts, dtype=np.float32)


def centre_and_scale(values: Floats) -> tuple[float, float]:
    """By quantiles, which outliers do not move. NaN is left out."""
    values = values[values == values]
    sample = np.sort(values[:: len(values) // _SCALE_SAMPLE + 1])
    low, centre, high = (float(sample[int(share * len(sample))]) for share in (0.1, 0.5, 0.9))
    return centre, max((high - low) / 2.56 or float(values.std()), 1e-100)
