"""How the `learned` policy chooses: upper confidence bound, then softmax, so that the chances are known exactly."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gesa.messages.events import Action
from gesa.messages.queries import RecommendQuery
from gesa.policies.learned.examples import feature_vector
from gesa.policies.learned.model import Model
from gesa.policies.protocol import SAMPLES, Choice, Evidence, Option, as_action, candidates_of, share_out
from gesa.policies.signals import Velocity
from gesa.retrieval.features import Floats
from gesa.retrieval.reader import Citation

_OPTIMISM = 1.0  # in standard errors
_CAUTION = -0.5  # in its place, while the gap widens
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
    rates: tuple[Floats, Floats] | None  # of success by arm: as seen, and allowing for what is pending


def select(query: RecommendQuery, knowledge: Knowledge, temperature: float, velocity: Velocity, cited: int) -> Choice:
    """The options are in the order of their expected rewards."""
    model = knowledge.model
    actions = list((candidates_of(query) or _from_history(query, model)).values())
    arms = np.array([model.arms.get(action.type, -1) for action in actions])
    estimates = model.estimate(feature_vector(query.context))
    rewards, chances, margins = estimates.rewards, estimates.chances, _Z * estimates.margins
    if knowledge.rates:
        allowed = _allow_for_pending(chances, *knowledge.rates)
        shifts = (allowed - chances) * model.worth_of_success
        rewards, chances, margins = rewards + shifts, allowed, np.hypot(margins, shifts / 2)
    rewards, errors, margins, support = rewards[arms], estimates.errors[arms], margins[arms], model.support[arms]

    uniform = min(_LEAST_EXPLORATION + _HOT_EXPLORATION * temperature / 100 + model.exploration, 1)
    weights = _softmax_of_bounds(rewards, errors, uniform, cautious=velocity.widening)
    bounds = model.in_reward_units(np.array([rewards, rewards - margins, rewards + margins])).tolist()
    options = [
        Option(action, reward, round(10_000 * chance) / 100, count, interval=(low, high)) if count else Option(action)
        for action, chance, count, reward, low, high in zip(
            actions, chances[arms].tolist(), support.tolist(), *bounds, strict=True
        )
    ]
    # What leads is what is best known to pay; an optimistic try of something else is exploration.
    merits = rewards + errors * _CAUTION if velocity.widening else rewards
    order = np.lexsort((-merits, support == 0))
    options, leader = [options[at] for at in order.tolist()], order[0]
    share_out(options, weights[order].tolist(), query.max_exploration)
    leads = ((rewards[leader] - rewards) / np.hypot(errors, errors[leader]))[order].tolist()

    def explain(option: Option) -> Evidence:
        if (arm := model.arms.get(option.action.type)) is None:
            return Evidence()
        is_open = (
            option.action.parameters is None or option.action.description is None
        ) and model.precedents.is_detailed(arm)
        found, unshared = model.precedents.find(arm, estimates.values, max(cited, SAMPLES * is_open))
        found = [Citation(query.scope, *each[1:]) for each in found]
        remark = f"None of its episodes has this {unshared}." if unshared else ""
        return Evidence(found[:cited], found if is_open else (), remark)

    def is_clear(leader: Option, other: Option) -> bool:
        first, second = ([action.type for action in actions].index(each.action.type) for each in (leader, other))
        return bool(rewards[first] - rewards[second] > _CLEAR_LEAD * math.hypot(errors[first], errors[second]))

    tied = [option.action.type for option, lead in zip(options[1:], leads[1:], strict=True) if lead < _TOLD_APART]
    remark = " ".join(_remarks(knowledge, model.arms.get(options[0].action.type)))
    return Choice(options, explain, is_clear, tied, remark, model.warnings, "episode")


def _from_history(query: RecommendQuery, model: Model) -> dict[str, Action]:
    types = sorted(model.arms, key=lambda type: -model.support[model.arms[type]])[:_MOST_FROM_HISTORY]
    actions = {type: Action(type) for type in types}
    if query.default is not None:
        actions[as_action(query.default).type] = as_action(query.default)
    return actions


def _allow_for_pending(chances: Floats, seen: Floats, final: Floats) -> Floats:
    return np.where(final < seen, chances * final / seen, 1 - (1 - chances) * (1 - final) / (1 - seen))


def _softmax_of_bounds(rewards: Floats, errors: Floats, uniform: float, *, cautious: bool = False) -> Floats:
    bounds = rewards + errors * (_CAUTION if cautious else _OPTIMISM)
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
        seen, final = (rates[leader] for rates in knowledge.rates)
        if not math.isclose(seen, final, abs_tol=0.05):
            yield f"Pending outcomes should take the leader's success rate from {seen:.0%} to {final:.0%}."
