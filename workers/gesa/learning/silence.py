"""Tells from a domain's outcomes what it means when none comes."""

from typing import Literal, NamedTuple

import numpy as np

from gesa.learning import parameters as p
from gesa.learning.dataset import Floats, News, Silence

Ground = Literal["setting", "good news", "bad news", "both", "ratings"]


class Reading(NamedTuple):
    """How silence is read."""

    meaning: Silence  # never "auto"
    worth: float  # the reward of a decision that nothing is ever heard of
    share: float  # of the decisions that are old enough, those that are silent
    ground: Ground
    is_doubtful: bool = False  # whether the data would fit another meaning, which would change the advice


def old_age(news: News) -> float:
    """Returns the age in seconds by which nearly all news has come."""
    return float(np.quantile(news.delays, 0.99, method="lower")) if len(news.rows) else 0.0


def silent_share(news: News, ages: Floats) -> float:
    """Returns the share of the old decisions that have no news."""
    are_old = ages >= old_age(news)
    return float(np.mean(np.bincount(news.rows, minlength=len(ages))[are_old] == 0)) if are_old.any() else 0.0


def read_silence(news: News, share: float, setting: Silence, default_reward: float) -> Reading:
    """Returns the meaning that is set, or else the one that the news suggests. `share` is the `silent_share`."""
    meaning, ground, is_doubtful = _infer(news, share) if setting == "auto" else (setting, "setting", False)
    is_loss = news.rewards[~news.successes].sum() < 0
    worth = float(not is_loss) if meaning == "success" else default_reward
    return Reading(meaning, worth, share, ground, is_doubtful and share > p.NOTABLE_SILENCE)


def _infer(news: News, silent: float) -> tuple[Silence, Ground, bool]:
    gains = news.increments(news.rewards, 0)
    # A cost or a refund is a sum to add. It does not show that failures are reported.
    are_verdicts = news.are_stated | (gains >= 0) | ~news.are_parts.any()
    are_good = np.where(news.are_stated, news.successes, gains > 0)[are_verdicts]
    good, amounts = float(are_good.mean()) if len(are_good) else 0.0, gains[are_verdicts]
    rarer, is_varied = min(good, 1 - good), len(gains) > 0 and bool(np.ptp(gains))
    if silent < p.NO_SILENCE and is_varied:
        return "unknown", "both", False
    if _look_like_ratings(amounts):
        return "unknown", "ratings", True
    if rarer > p.STRAY_VERDICTS[silent > 0.5]:
        return "unknown", "both", rarer < p.CLEAR_VERDICTS
    # A score from most decisions may be a measurement that is sometimes lost.
    is_doubtful = rarer > 0 or (is_varied and silent < 0.5 and not news.are_parts.any()) or _are_counts(amounts)
    return ("failure", "good news", is_doubtful) if good > 0.5 else ("success", "bad news", is_doubtful)


def _are_counts(amounts: Floats) -> bool:
    """Returns whether they are several small whole numbers, as both quantities and ratings are."""
    return bool(np.isin(amounts, np.arange(11)).all()) and len(np.unique(amounts[amounts > 0])) > 2


def _look_like_ratings(amounts: Floats) -> bool:
    """Ratings fill a scale of five or ten, where quantities crowd at 1."""
    if not _are_counts(amounts) or (top := amounts.max()) not in (5, 10):
        return False
    return bool(len(np.unique(amounts)) >= 0.6 * top and amounts.mean() >= 0.45 * top)
