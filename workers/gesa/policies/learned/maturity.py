"""Which episodes are old enough to be compared with earlier ones.

Before a deadline only the successes are complete, and among successes every action does well. Before their orders come,
clicks earn alike. Taken as they are, the newest episodes would always look like a change.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gesa.messages.events import ASSUMED_REVISION
from gesa.policies.learned.censoring import by_kind
from gesa.policies.learned.table import Table
from gesa.retrieval.columns import STAGED
from gesa.retrieval.features import Floats

_FEW_UNFINISHED = 0.03  # a share of the episodes, too small to pass for a change
_LATEST_FAILURES = 100
_MATURE = 0.2  # of its weight


class Maturity(NamedTuple):
    """The young keep only so much weight that their bias stays within a standard error."""

    shares: Floats  # of each episode's weight
    settled: int  # the rank from which none is mature


def believable_times(table: Table) -> NDArray[np.int64]:
    """When the outcomes were observed. One that is dated in the future would make all the others seem old."""
    observed, stored = table.arrays["observed"], np.maximum(table.arrays["sequence"], table.times)
    return np.where(observed > stored.max(), stored, observed)


def maturity_of(table: Table, observed: NDArray[np.int64], success: NDArray[np.bool_], rewards: Floats) -> Maturity:
    """`rewards` are in standard deviations."""
    delays, ages = observed - table.times, observed.max() - table.times
    shares = np.ones(len(ages))
    if success.any() and not success.all():
        is_assumed = table.arrays["outcome_revision"] == ASSUMED_REVISION
        waits = delays + is_assumed * _deadline_lag(observed, success, is_assumed)
        shares = _thinned(_heard(waits, ages, success), success, rewards)
    if (staged := table.arrays["traits"] & STAGED > 0).any():
        unfinished = staged.mean() * (1 - _heard(delays, ages, staged)[1])
        shares /= 1 + (len(ages) - table.ranks) * np.maximum(unfinished - _FEW_UNFINISHED, 0) ** 2
    return Maturity(shares, int(table.ranks[shares > _MATURE].max(initial=-1)) + 1)


def _deadline_lag(observed: NDArray[np.int64], success: NDArray[np.bool_], is_assumed: NDArray[np.bool_]) -> int:
    """An assumed outcome is dated at its deadline, but supplied later. 0 unless that is how failures come of late."""
    latest = np.argsort(observed[~success], kind="stable")[-_LATEST_FAILURES:]
    return int(observed.max() - observed[is_assumed].max()) if is_assumed[~success][latest].mean() > 0.5 else 0


def _thinned(heard: Floats, success: NDArray[np.bool_], rewards: Floats) -> Floats:
    """The kind that is heard of sooner is thinned out to match the other, as far as its excess could show."""
    shares = heard.min(0) / np.where(success, heard[1], heard[0])
    if not (excess := 1 - shares).any():
        return np.asarray(shares)
    surplus = np.average(success, weights=excess) - np.average(success, weights=shares)
    bias = surplus * (rewards[success].mean() - rewards[~success].mean())
    return np.asarray(shares + excess / max(excess.sum() * bias**2, 1))


def _heard(delays: NDArray[np.int64], ages: NDArray[np.int64], marked: NDArray[np.bool_]) -> Floats:
    """By kind and episode: the share of that kind's outcomes that are in by the episode's age."""
    kinds = by_kind(delays, ages, marked)
    return np.array([(1 - later[own.searchsorted(ages, "right")]) / max(1 - later[-1], 0.5) for own, later in kinds])
