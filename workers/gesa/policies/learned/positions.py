"""How much of its worth an action earns in each slot, apart from which actions were put there."""

import numpy as np

from gesa.policies.learned.table import Table
from gesa.retrieval.features import SLOT, Floats

_SWEEPS = 30
_PRIOR = 2  # typical rewards' worth of the view that a slot, or an action, is like the others
_RANGE = 0.02, 10


class Positions:
    """A reward above the floor is the action's worth times its slot's factor, which is 1 for the first."""

    def __init__(self, table: Table, rewards: Floats, floor: float) -> None:
        """By iterative proportional fitting of the table of actions by slots."""
        slots = np.nan_to_num(table.own[SLOT, True]).astype(np.intp)
        width, gains = int(slots.max()) + 1, np.maximum(rewards - floor, 0)
        gains /= gains[gains > 0].mean() if gains.any() else 1
        cells, size = table.arms * width + slots, len(table.types) * width
        sums, counts = (np.bincount(cells, each, size).reshape(-1, width) for each in (gains, None))
        factors, mean = np.ones(width), float(gains.mean()) + 1e-9
        for _ in range(_SWEEPS):
            worths = (sums.sum(1) + _PRIOR) / (counts @ factors + _PRIOR / mean)
            factors = (sums.sum(0) + _PRIOR) / (worths @ counts + _PRIOR)
        self._factors = (factors / factors[counts.sum(0).nonzero()[0][0]]).clip(*_RANGE)
        self.of_episodes = self._factors[slots]

    def factor(self, slot: int) -> float:
        """A slot beyond those seen is like the last."""
        return float(self._factors[min(slot, len(self._factors) - 1)])
