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
_NEVER_SURE = 0.05  # near certainty, odds would be all noise


class Pending(NamedTuple):
    """A sample of the pending episodes."""

    arms: NDArray[np.intp]
    timestamps: NDArray[np.int64]
    each: int  # how many pending episodes each of these stands for


class Rates(NamedTuple):
    """Of success, as seen and as they are likely to end."""

    seen: Floats  # by arm
    final: Floats
    usual: tuple[Floats, Floats] | None  # in usual times: with the whole history's allowance, and with their own

    def allow(self, chances: Floats, arms: NDArray[np.intp]) -> Floats:
        allowed = _shifted(chances, self.seen[arms], self.final[arms])
        return _shifted(allowed, *self.usual) if self.usual else allowed


class _Tally:
    """Complete episodes, by group."""

    def __init__(
        self, groups: NDArray[np.intp], size: int, success: NDArray[np.bool_], stand_ins: NDArray[np.bool_]
    ) -> None:
        self.counts = np.bincount(groups, minlength=size)
        self.successes, self._stand_ins = (np.bincount(groups, each, size) for each in (success, stand_ins))
        self.prior = (self.successes.sum() + 1) / (self.counts.sum() + 2)

    def rates(self, groups: NDArray[np.intp], odds: Floats, each: int) -> tuple[Floats, Floats]:
        """As seen, and with these pending episodes, whose silence multiplies the odds of success."""
        waiting = np.bincount(groups, minlength=len(self.counts))
        unmatched = np.maximum(waiting * each - self._stand_ins, 0)
        seen = final = (self.successes + self.prior) / (self.counts + 1)
        for _ in range(_ROUNDS):
            chance = final[groups]
            hope = np.bincount(groups, chance * odds / (chance * odds + 1 - chance), len(self.counts))
            expected = hope * unmatched / np.maximum(waiting, 1)
            final = (self.successes + self.prior + expected) / (self.counts + 1 + unmatched)
        return seen, final


class Delays:
    """Of the episodes that a model has fitted. `since` is when their record begins.

    Where the level has moved, `usual` is the span of time that estimates are for. It may hold few of the episodes, and
    most of those that are pending.
    """

    def __init__(
        self,
        timestamps: NDArray[np.int64],
        observed: NDArray[np.int64],
        success: NDArray[np.bool_],
        arms: NDArray[np.intp],
        arm_count: int,
        since: int | None,
        usual: tuple[int, int] | None,
    ) -> None:
        delays = observed - timestamps
        self.since = since
        ages = observed.max() - timestamps
        self._arm_count = arm_count
        self._longest = int(delays.max())
        self._mature = np.bincount(arms, ages > self._longest, arm_count)
        # Late news of actions from before the record began stands in for as many that are pending now.
        stand_ins = timestamps < since if since else np.zeros(len(arms), bool)
        self._by_arm, self._usual = _Tally(arms, arm_count, success, stand_ins), usual
        self._by_span = [_Tally(arms[each] * 0, 1, success[each], stand_ins[each]) for each in self._spans(timestamps)]
        self._kinds = by_kind(delays, ages, success)

    def rates(self, pending: Pending, now: int, arm_count: int) -> Rates | None:
        """None if there is nothing to allow for."""
        known = pending.arms < self._arm_count
        pending = Pending(pending.arms[known], pending.timestamps[known], pending.each)
        if not len(pending.arms):
            return None
        ages = np.maximum(now - pending.timestamps, 0)
        never = self._share_never_heard_of(pending.arms[ages > self._longest], pending.each)
        # The fewer of a kind that an action has shown, the likelier that its own take longer than any seen so far.
        by_arm = self._by_arm
        unknown = 1 / (1 + np.array([by_arm.counts - by_arm.successes, by_arm.successes]))[:, pending.arms]
        slower = np.array([later[delays.searchsorted(ages)] for delays, later in self._kinds])
        if_failure, if_success = 1 - (1 - never) * (1 - unknown) * (1 - slower)
        odds = if_success / if_failure
        if np.abs(np.log(odds)).max() < _PLAIN:
            return None
        seen, final = by_arm.rates(pending.arms, odds, pending.each)
        newer, usual = np.full(arm_count - self._arm_count, by_arm.prior), None
        if self._usual:
            whole, own = (
                tally.rates(pending.arms[rows] * 0, odds[rows], pending.each)
                for tally, rows in zip(self._by_span, self._spans(pending.timestamps), strict=True)
            )
            usual = _shifted(own[0], *whole), own[1]
        return Rates(np.append(seen, newer), np.append(final, newer), usual)

    def _spans(self, timestamps: NDArray[np.int64]) -> list[NDArray[np.bool_]]:
        """All, and those in usual times."""
        if self._usual is None:
            return []
        return [np.ones(len(timestamps), bool), (self._usual[0] <= timestamps) & (timestamps < self._usual[1])]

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


def _shifted(chances: Floats, seen: Floats, final: Floats) -> Floats:
    """Outcomes of one kind that are missing multiply the odds, alike in every situation."""
    is_lower = final < seen
    early = (np.where(is_lower, each, 1 - each) for each in (chances, seen, final))  # of the kind that is in
    own, before, after = (each / (1 - each + _NEVER_SURE) for each in early)
    odds = own * after / before
    allowed = (1 + _NEVER_SURE) * odds / (1 + odds)
    return np.asarray(np.where(is_lower, allowed, 1 - allowed))


def _survival(delays: NDArray[np.int64], weights: Floats) -> tuple[NDArray[np.int64], Floats]:
    """The delays in order, and the share at or beyond each, as if one more were yet to come."""
    order = np.argsort(delays, kind="stable")
    later = np.append(weights[order][::-1].cumsum()[::-1], 0) + 1
    return delays[order], later / later[0]
