"""Simulated holdouts whose true uplift is known, looked at every day."""

from typing import NamedTuple

import numpy as np

from gesa.evaluation.uplift import compare


class Trial(NamedTuple):
    rate: float = 0.3  # of success in the holdout
    gain: float = 0.05
    spread: float = 0  # of the log of what a success pays
    holdout: tuple[float, float] = 0.1, 0.1  # its share in each half
    season: float = 0  # what the second half adds to both groups' rates
    daily: int = 300
    days: int = 60


TRIALS = {
    "clicks": Trial(),
    "no uplift": Trial(gain=0),
    "rare clicks": Trial(rate=0.01, gain=0.005, daily=1000),
    "skewed revenue": Trial(rate=0.1, spread=1.5),
    "a smaller holdout in a better season": Trial(holdout=(0.5, 0.05), season=0.3),
}


def looks(trial, seed):
    """Whether every interval held the truth, and whether the last excluded 0."""
    dice, size = np.random.default_rng(seed), trial.daily * trial.days
    later = np.arange(size) >= size // 2
    held_out = dice.random(size) < np.array(trial.holdout)[later * 1]
    successes = dice.random(size) < trial.rate + trial.season * later + trial.gain * ~held_out
    rewards = successes * dice.lognormal(-(trial.spread**2) / 2, trial.spread, size)
    ends = range(trial.daily, size + 1, trial.daily)
    found = [each for end in ends if (each := compare(rewards[:end], held_out[:end]).difference)]
    return all(each.low <= trial.gain <= each.high for each in found), not found[-1].low <= 0 <= found[-1].high
