"""Allows for outcomes that are still to come, where one kind of news travels faster than the other.

An action that has been pending for longer than successes take is probably a failure. Silence that is common to all
actions, and outlasts successes and failures alike, says nothing.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gesa.retrieval.features import Floats

_ROUNDS = 12
_LEAST_SILENCE = 0.01
_PLAIN = 0.15  # log odds below which a pending episode is no news
_TRUSTED_AFTER = 5  # outcomes of each kind


class Pending(NamedTuple):
    """A sample of the pending episodes."""

    arms: NDArray[np.intp]
    timestamps: NDArray[np.int64]
    each: int  # how many pending episodes each of these stands for


class Delays:
    """Of the episodes that a model has fitted. `since` is when their record begins."""

    def __init__(
        self,
        timestamps: NDArray[np.int64],
        observed: NDArray[np.int64],
        success: NDArray[np.bool_],
        arms: NDArray[np.intp],
        arm_count: int,
        since: int | None,
    ) -> None:
        delays = observed - timestamps
        self.since = since
        ages = observed.max() - timestamps
        self._arm_count = arm_count
        self._longest = int(delays.max())
        self._counts = np.bincount(arms, minlength=arm_count)
        self._successes = np.bincount(arms, success, arm_count)
        self._mature = np.bincount(arms, ages > self._longest, arm_count)
        # Late news of actions from before the record began stands in for as many that are pending now.
        self._stand_ins = np.bincount(arms, timestamps < since, arm_count) if since else np.zeros(arm_count)
        self._kinds = by_kind(delays, ages, success)

    def rates(self, pending: Pending, now: int, arm_count: int) -> tuple[Floats, Floats] | None:
        """Each arm's success rate as seen and as it is likely to end; None if there is nothing to allow for."""
        known = pending.arms < self._arm_count
        pending = Pending(pending.arms[known], pending.timestamps[known], pending.each)
        if not len(pending.arms):
            return None
        ages = np.maximum(now - pending.timestamps, 0)
        never = self._share_never_heard_of(pending.arms[ages > self._longest], pending.each)
        # The fewer of a kind that an action has shown, the likelier that its own take longer than any seen so far.
        unknown = 1 / (1 + np.array([self._counts - self._successes, self._successes]))[:, pending.arms]
        slower = np.array([later[delays.searchsorted(ages)] for delays, later in self._kinds])
        if_failure, if_success = 1 - (1 - never) * (1 - unknown) * (1 - slower)
        odds = if_success / if_failure
        if np.abs(np.log(odds)).max() < _PLAIN:
            return None
        waiting = np.bincount(pending.arms, minlength=self._arm_count)
        unmatched = np.maximum(waiting * pending.each - self._stand_ins, 0)
        prior = (self._successes.sum() + 1) / (self._counts.sum() + 2)
        seen = final = (self._successes + prior) / (self._counts + 1)
        for _ in range(_ROUNDS):
            chance = final[pending.arms]
            hope = np.bincount(pending.arms, chance * odds / (chance * odds + 1 - chance), self._arm_count)
            expected = hope * unmatched / np.maximum(waiting, 1)
            final = (self._successes + prior + expected) / (self._counts + 1 + unmatched)
        newer = np.full(arm_count - self._arm_count, prior)
        return np.append(seen, newer), np.append(final, newer)

    def _share_never_heard_of(self, overdue_arms: NDArray[np.intp], each: int) -> float:
        overdue = np.bincount(overdue_arms, minlength=self._arm_count) * each
        totals = overdue + self._mature
        pooled = overdue.sum() / max(totals.sum(), 1)
        shares = ((overdue + 10 * pooled) / (totals + 10))[totals > 0]
        rarer = min(len(delays) for delays, _ in self._kinds)
        return max(float(shares.min(initial=pooled)) * rarer / (rarer + _TRUSTED_AFTER), _LEAST_SILENCE)


def by_kind(
    delays: NDArray[np.int64], ages: NDArray[np.int64], marked: NDArray[np.bool_]
) -> list[tuple[NDArray[np.int64], Floats]]:
    """Those without the mark, then those with. A long delay is seen only of an old action, so it stands for more."""
    weights = len(ages) / np.maximum(len(ages) - np.sort(ages).searchsorted(delays), len(ages) / 20)
    return [_survival(delays[marked == kind], weights[marked == kind]) for kind in (False, True)]


def _survival(delays: NDArray[np.int64], weights: Floats) -> tuple[NDArray[np.int64], Floats]:
    """The delays in order, and the share at or beyond each, as if one more were yet to come."""
    order = np.argsort(delays, kind="stable")
    later = np.append(weights[order][::-1].cumsum()[::-1], 0) + 1
    return delays[order], later / later[0]
