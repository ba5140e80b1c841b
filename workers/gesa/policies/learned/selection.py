"""How the `learned` policy chooses: upper confidence bound, then softmax, so that the chances are known exactly."""

import math
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from gesa.meaning.meanings import Meaning
from gesa.messages.events import Action
from gesa.messages.queries import RecommendQuery
from gesa.policies.learned.censoring import Rates
from gesa.policies.learned.examples import feature_vector
from gesa.policies.learned.model import Model
from gesa.policies.protocol import SAMPLES, Choice, Evidence, Option, as_action, candidates_of, leaves_open, share_out
from gesa.policies.signals import Velocity
from gesa.policies.tuning import Box
from gesa.retrieval.features import Floats
from gesa.retrieval.reader import Citation

_OPTIMISM = 1.0  # in standard errors
_CAUTION = -0.5  # in its place, while the gap widens
_HOMELESS, _AT_HOME = 4, 3  # further standard errors without a success, and the successes that halve them
_SOFTNESS = 0.15  # in standard errors
_CLEAR_LEAD = 1.0  # in standard errors
_TOLD_APART = 1.645  # in standard errors
_Z = 1.96
_LEAST_EXPLORATION = 0.003
_HOT_EXPLORATION = 0.2
_MOST_FROM_HISTORY = 1000


class Knowledge(NamedTuple):
    """A model, and what the pending episodes add to it."""

    model: Model
    rates: Rates | None


def select(
    query: RecommendQuery,
    meaning: Meaning | None,
    knowledge: Knowledge,
    temperature: float,
    velocity: Velocity,
    cited: int,
) -> Choice:
    """The options are in the order of their expected rewards."""
    model = knowledge.model
    actions = list((candidates_of(query) or _from_history(query, model)).values())
    places = {action.type: at for at, action in enumerate(actions)}
    arms = np.array([model.arms.get(type, -1) for type in places])
    estimates = model.estimate(feature_vector(query.context, meaning=meaning), actions, arms)
    rewards, errors, chances, margins = estimates.rewards, estimates.errors, estimates.chances, _Z * estimates.margins
    if knowledge.rates:
        allowed = knowledge.rates.allow(chances, arms)
        shifts = (allowed - chances) * model.worth_of_success
        rewards, chances, margins = rewards + shifts, allowed, np.hypot(margins, shifts / 2)
    support = model.support[arms]
    is_judged = (support > 0) | ([bool(each.features) for each in actions] if model.catalogue else False)

    uniform = min(_LEAST_EXPLORATION + _HOT_EXPLORATION * temperature / 100 + model.exploration, 1)
    # What leads is what is best known to pay; an optimistic try of something else is exploration.
    merits = rewards + errors * _CAUTION if velocity.widening else rewards
    order = np.lexsort((-merits, ~is_judged))
    bounds = model.in_reward_units(np.array([rewards, rewards - margins, rewards + margins]))
    figures = (each[order].tolist() for each in (is_judged, np.round(100 * chances, 2), support, *bounds))
    options = [
        Option(actions[at], reward, chance, count, 0.0, (low, high)) if judged else Option(actions[at])
        for at, judged, chance, count, reward, low, high in zip(order.tolist(), *figures, strict=True)
    ]

    # Among texts, an action that has hardly succeeded yet may just not have met its own kind.
    doubts = errors if model.space is None else errors * (1 + _HOMELESS / (1 + model.successes[arms] / _AT_HOME))
    credits = errors * _CAUTION if velocity.widening else doubts * _OPTIMISM

    def share(some: Sequence[Option]) -> None:
        own = np.array([places[each.action.type] for each in some])
        weights = _softmax_of_bounds(rewards[own] + credits[own], errors[own], uniform)
        share_out(some, weights.tolist(), query.max_exploration)

    def explain(option: Option) -> Evidence:
        arm, remark = model.arms.get(option.action.type), ""
        is_open = arm is not None and leaves_open(option.action) and model.precedents.is_detailed(arm)
        if arm is None and model.catalogue and estimates.described is not None and option.action.features:
            arm = model.catalogue.most_like(estimates.described[places[option.action.type]])
            remark = (
                f"It is judged by its features, and the citations are of {list(model.arms)[arm]}, which is like it."
            )
        if arm is None:
            return Evidence()
        found, unshared = model.precedents.find(arm, estimates.values, max(cited, SAMPLES * is_open))
        found = [Citation(query.scope, *each[1:]) for each in found]
        remark = remark or (f"None of its episodes has this {unshared}." if unshared else "")
        return Evidence(found[:cited], found if is_open else (), remark)

    def is_clear(leader: Option, other: Option) -> bool:
        first, second = places[leader.action.type], places[other.action.type]
        return bool(rewards[first] - rewards[second] > _CLEAR_LEAD * math.hypot(errors[first], errors[second]))

    def tune(option: Option, box: Box, dice: random.Random) -> Floats:
        return model.trials.draw(option.action.type, box, estimates.values, temperature / 100, dice)

    share(options)
    leads = ((rewards[order[0]] - rewards) / np.hypot(errors, errors[order[0]]))[order[1:]]
    tied = [actions[at].type for at in order[1:][leads < _TOLD_APART].tolist()]
    remark = " ".join(_remarks(knowledge, model.arms.get(options[0].action.type)))
    choice = Choice(options, explain, is_clear, tied, remark, model.warnings, "episode", share=share, tune=tune)
    return replace(choice, position=model.positions.factor) if model.positions else choice


def _from_history(query: RecommendQuery, model: Model) -> dict[str, Action]:
    types = sorted(model.arms, key=lambda type: -model.support[model.arms[type]])[:_MOST_FROM_HISTORY]
    actions = {type: Action(type) for type in types}
    if query.default is not None:
        actions[as_action(query.default).type] = as_action(query.default)
    return actions


def _softmax_of_bounds(bounds: Floats, errors: Floats, uniform: float) -> Floats:
    best = bounds.argmax()
    weights = np.exp((bounds - bounds[best]) / (_SOFTNESS * np.hypot(errors, errors[best])))
    return np.asarray(weights * ((1 - uniform) / weights.sum()) + uniform / len(weights))


def _remarks(knowledge: Knowledge, leader: int | None) -> Iterator[str]:
    model = knowledge.model
    yield from model.changes[:1]
    if model.exploration > 0.05:
        yield "Rewards have fallen, so other actions are tried more for a while."
    if model.scale.bar is not None:
        yield f"All rewards are costs, so confidence is the chance of doing better than {model.scale.bar:.3g}."
    if knowledge.rates and leader is not None:
        seen, final = knowledge.rates.seen[leader], knowledge.rates.final[leader]
        if not math.isclose(seen, final, abs_tol=0.05):
            yield f"Pending outcomes should take the leader's success rate from {seen:.0%} to {final:.0%}."
