"""Episodes in time: their order, blocks of them, and the stretches in which a level holds."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gesa.messages.times import SECOND
from gesa.retrieval.columns import UNDATED, Rows
from gesa.retrieval.features import Floats

_ONE_LOAD = 900 * SECOND
_SMALLEST_BLOCK = 8


def action_times(timestamps: NDArray[np.int64], observed: NDArray[np.int64], traits: NDArray[Any]) -> NDArray[np.int64]:
    """No action is later than its outcome. Those that came together and without times get one time, and so no order."""
    times = np.minimum(timestamps, observed)
    undated = np.flatnonzero((traits & UNDATED > 0) & (observed > timestamps - _ONE_LOAD))
    undated = undated[np.argsort(times[undated], kind="stable")]
    arrivals, start = times[undated], 0
    while start < len(arrivals):
        end = int(arrivals.searchsorted(arrivals[start] + _ONE_LOAD))
        times[undated[start:end]], start = arrivals[start], end
    return times


def block_starts(count: int, most: int, growth: float) -> Rows:
    """The ranks at which about `most` blocks start. The latest are small, so that news shows quickly."""
    largest, size, starts = max(count / most, _SMALLEST_BLOCK), float(_SMALLEST_BLOCK), [count]
    while starts[-1] > 1.5 * size:
        starts.append(starts[-1] - round(size))
        size = min(size * growth, largest)
    return np.array([0, *starts[:0:-1]])


def block_of(starts: Rows, ranks: Rows) -> Rows:
    """The number of each episode's block."""
    return np.repeat(np.arange(len(starts)), np.diff(starts, append=len(ranks)))[ranks]


def level_starts(values: Floats, weights: Floats, ranks: Rows, settled: int) -> Rows:
    """The ranks at which the mean of these centred values moves, and 0: optimal partitioning (Jackson, 2005)."""
    starts = block_starts(settled, 200, 1.1)
    blocks, weighted = block_of(starts, ranks), weights * values
    mass, sums, squares = (np.bincount(blocks, each) for each in (weights, weighted, weighted * values))
    # A block is trusted no more than its own scatter allows, so that a few large values are no move.
    noise = np.maximum(squares / (mass + 1e-12), squares.sum() / mass.sum()) + 1e-9
    mass, sums = (np.append(0, (each / noise).cumsum()) for each in (mass + 1e-12, sums))
    with np.errstate(divide="ignore", invalid="ignore"):
        fits = np.square(sums[:, None] - sums) / (mass[:, None] - mass + 1e-9) - 1.6 * math.log(len(values)) - 3
    best, previous = np.zeros(len(mass)), [0]
    for end in range(1, len(mass)):
        options = best[:end] + fits[end, :end]
        previous.append(int(options.argmax()))
        best[end] = options[previous[-1]]
    found = [previous[-1]]
    while found[-1]:
        found.append(previous[found[-1]])
    return starts[found[::-1]]
