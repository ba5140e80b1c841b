"""Walks a log in time order, with a model that knows only the outcomes observed before each action."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gesa.messages.times import DAY
from gesa.policies.cooling import steady_temperature
from gesa.policies.learned.examples import Example
from gesa.policies.learned.model import ROOM, Model
from gesa.policies.learned.selection import chances_of_choosing
from gesa.policies.signals import COLD_START_EPISODES
from gesa.retrieval.features import Floats
from gesa.settings import DomainSettings

_MOST_FITS = 100  # beyond the early ones, so that a long log does not take hours


class Foresight(NamedTuple):
    """By action type."""

    chances: Floats  # with which the learned policy would choose it
    rewards: Floats


def replay(
    examples: Sequence[Example], judged: Sequence[Example], types: Sequence[str], settings: DomainSettings
) -> Iterator[Foresight]:
    """One for each judged example; these must be in the order of their timestamps."""
    arrivals = sorted(examples, key=lambda example: (_known_from(example), example.order))
    times = np.array([_known_from(example) for example in arrivals])
    model, fitted, learned = None, 0, 0
    for example in judged:
        known = int(times.searchsorted(example.timestamp))
        if known < COLD_START_EPISODES:
            yield Foresight(np.full(len(types), 1 / len(types)), np.zeros(len(types)))
            continue
        if model is None or known - fitted > min(fitted // 4, max(ROOM, len(examples) // _MOST_FITS)):
            model = Model(arrivals[max(known - settings.window, 0) : known], settings.tau_days * DAY)
            fitted = learned = known
        for fresh in arrivals[learned : min(known, fitted + ROOM)]:
            model.learn(fresh)
        learned = known
        estimates, arms = model.estimate(example.situation), [model.arms.get(type, -1) for type in types]
        rewards, temperature = estimates.rewards[arms], steady_temperature(settings.cooling, known)
        yield Foresight(
            chances_of_choosing(rewards, estimates.errors[arms], temperature), model.in_reward_units(rewards)
        )


def _known_from(example: Example) -> int:
    """An outcome that is dated before its own action still must not inform it."""
    return max(example.observed, example.timestamp)
