"""What the model has set aside or noticed, in words."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gesa.messages.times import from_micros
from gesa.policies.learned.forgetting import Change
from gesa.policies.learned.level import Levels
from gesa.policies.learned.table import Table
from gesa.policies.wording import listing, readable
from gesa.retrieval.features import Floats

_NOTABLE = 0.4  # standard deviations of the reward


def of_changes(table: Table, changes: Sequence[Change]) -> list[str]:
    """The latest first."""
    remarks, counted = [], np.zeros(len(table.arms), bool)
    for change in sorted(changes, key=lambda each: -each.rank):
        if (aside := (change.kept <= 0.5) & ~counted).any():
            counted |= aside
            types = [table.types[arm] for arm in np.unique(table.arms[aside]).tolist()]
            whose = "" if len(types) == len(table.types) else f" for {listing(types)}"
            if change.feature is not None and aside.sum() < 0.9 * change.rank:
                whose = f" for some values of {readable(table.keys[change.feature][0])}"
            when = _moment(table.times[table.ranks == change.rank][0])
            remarks.append(f"Results changed{whose} around {when}, so {aside.sum():,} older episodes count for little.")
    return remarks[:3]


def of_strays(rewards: Floats) -> list[str]:
    """Names the farthest."""
    if not len(rewards):
        return []
    which = f"{len(rewards):,} rewards are" if len(rewards) > 1 else "A reward is"
    farthest = rewards[np.abs(rewards).argmax()]
    return [f"{which} far from all the others, and capped: {farthest:g}. Correct it if it is wrong."]


def of_level(levels: Levels, times: NDArray[np.int64]) -> list[str]:
    """If the present level is far from the usual one."""
    if abs(gap := levels.offsets[-1, 0] - levels.offsets[levels.usual, 0]) < _NOTABLE:
        return []
    return [
        f"Since about {_moment(times[levels.starts[-1]])}, all actions have done {'better' if gap > 0 else 'worse'} "
        "than usual. That does not change their order, and the figures are for usual times."
    ]


def _moment(time: np.int64) -> str:
    return f"{from_micros(int(time)):%Y-%m-%d %H:%M} UTC"
