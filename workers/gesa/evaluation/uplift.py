"""The advice against the holdout, with an asymptotic confidence sequence (Waudby-Smith and others, 2024)."""

import math
from array import array

import numpy as np
from numpy.typing import NDArray

from gesa.evaluation.estimators import ENOUGH
from gesa.messages.evaluations import Interval, Uplift
from gesa.messages.events import Episode
from gesa.retrieval.features import Floats

_ALPHA = 0.05
_TIGHTEST_AT = 1000  # units in the smaller group
_MIXING = (-2 * math.log(_ALPHA) + math.log(1 - 2 * math.log(_ALPHA))) / _TIGHTEST_AT
_IN_A_STRATUM = 25  # units of the smaller group
_LEAST_VARIED = 10  # units whose reward is not the commonest
_MOST_GROWTH = 100


class Trial:
    """The episodes that followed advice or were held out of it. Add them in time order."""

    def __init__(self) -> None:
        self._subjects: dict[tuple[str, bool], int] = {}
        self._decisions: dict[str, int] = {}
        self._units, self._rewards, self._held_out = array("q"), array("d"), array("b")

    def add(self, episode: Episode, reward: float) -> None:
        if episode.holdout or episode.action.source == "gesa_recommended":
            unit, action = len(self._units), episode.action
            if episode.subject:
                unit = self._subjects.setdefault((episode.subject, bool(episode.holdout)), unit)
            elif action.slot is not None and action.query_id:  # the slots of one decision count once
                unit = self._decisions.setdefault(action.query_id, unit)
            self._units.append(unit)
            self._rewards.append(reward)
            self._held_out.append(bool(episode.holdout))

    @property
    def unit(self) -> str:
        return "subject" if self._subjects else "decision"

    def uplift(self) -> Uplift | None:
        return uplift_of(np.array(self._units), np.array(self._rewards), np.array(self._held_out, bool))


def uplift_of(units: NDArray[np.integer], rewards: Floats, is_held_out: NDArray[np.bool_]) -> Uplift | None:
    """Of episodes in time order, over the time in which there was a holdout. None if there never was."""
    held_out = np.flatnonzero(is_held_out)
    if not len(held_out):
        return None
    margin = 3 * (held_out[-1] - held_out[0]) // len(held_out) + 1  # the advice just outside is as good a match
    period = slice(max(held_out[0] - margin, 0), held_out[-1] + margin + 1)
    order = units[period].argsort()
    ordered = units[period][order]
    starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
    firsts, means = np.minimum.reduceat(order, starts), np.full(len(order), np.nan)
    means[firsts] = np.add.reduceat(rewards[period][order], starts) / np.diff(starts, append=len(order))
    is_first = np.zeros(len(order), bool)
    is_first[firsts] = True
    return compare(means[is_first], is_held_out[period][is_first])


def compare(rewards: Floats, held_out: NDArray[np.bool_]) -> Uplift:
    """Of units in time order. Each is compared with those of its own time, as the holdout's share may have changed."""
    sizes = len(rewards) - int(held_out.sum()), int(held_out.sum())
    baseline, smaller = float(rewards[held_out].mean()), min(sizes)
    varied = len(rewards) - int(np.unique(rewards, return_counts=True)[1].max())
    if (growth := max(ENOUGH / max(smaller, 0.5), _LEAST_VARIED / max(varied, 1))) > 1:
        return Uplift(None, *sizes, baseline, math.ceil(len(rewards) * (growth - 1)))
    counts = (held_out == (sizes[1] == smaller)).cumsum()
    cells = 2 * np.minimum(np.maximum(counts - 1, 0) // _IN_A_STRATUM, smaller // _IN_A_STRATUM - 1) + held_out
    counts, sums = (np.bincount(cells, each, cells.max() // 2 * 2 + 2).reshape(-1, 2) for each in (None, rewards))
    means, matched = sums / np.maximum(counts, 1), counts.min(1) > 0
    shares = counts.sum(1)[matched] / counts[matched].sum()
    value = float(shares @ (means[matched, 0] - means[matched, 1]))
    # A small group may not have met its rare large rewards yet, so it is given at least the variance of both.
    squares = np.bincount(held_out, np.square(rewards - means.ravel()[cells]))
    freedom = np.maximum(counts - 1, 0).sum(0) + 1e-9
    variances = np.maximum(squares / freedom, squares.sum() / freedom.sum())
    error = math.sqrt(np.square(shares) @ (variances / counts[matched]).sum(1))
    radius = _radius(error, smaller)
    growths = np.geomspace(1, _MOST_GROWTH, 100).tolist()
    growth = next((each for each in growths if _radius(error / math.sqrt(each), smaller * each) < abs(value)), 0)
    needed = math.ceil(len(rewards) * (growth - 1)) if growth else None
    return Uplift(Interval(value, value - radius, value + radius), *sizes, baseline, needed)


def summarise(uplift: Uplift | None, unit: str) -> str:
    """In one sentence."""
    if uplift is None:
        return "There is no holdout to measure the advice against; set `holdout`, such as 0.05."
    among = f"{uplift.advised:,} advised and {uplift.held_out:,} held-out {unit}s"
    if (found := uplift.difference) is None or found.low is None or found.high is None:
        return f"The uplift over the holdout needs more data than {among}: at least {uplift.needed:,} more."
    figures = f"{found.value:+.3g} a decision ({found.low:+.3g} to {found.high:+.3g})"
    figures += f" over the holdout's {uplift.holdout_reward:.3g}"
    if found.low > 0 or found.high < 0:
        return f"The advice {'pays' if found.low > 0 else 'does harm'}: its uplift is {figures}, from {among}."
    needed = f"about {uplift.needed:,} more" if uplift.needed else f"over {_MOST_GROWTH} times as many"
    return f"The uplift cannot be told from none yet: {figures}, from {among}; one of this size needs {needed}."


def _radius(error: float, units: float) -> float:
    return error * math.sqrt((1 + 1 / (units * _MIXING)) * math.log((units * _MIXING + 1) / _ALPHA**2))
