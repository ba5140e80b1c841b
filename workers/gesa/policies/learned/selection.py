"""How the `learned` policy chooses: upper confidence bound, then softmax, so that the chances are known exactly."""

import math
from typing import NamedTuple

import numpy as np

from gesa.messages.events import Action
from gesa.messages.queries import RecommendQuery
from gesa.messages.times import from_micros
from gesa.policies.learned.examples import feature_vector
from gesa.policies.learned.model import Model
from gesa.policies.protocol import Choice, Evidence, Option, as_action, candidates_of, share_out
from gesa.policies.signals import Velocity
from gesa.retrieval.features import Floats

_OPTIMISM = 1.0  # in standard errors
_CAUTION = -0.5  # in its place, while the gap widens
_SOFTNESS = 0.15  # in standard errors
_CLEAR_LEAD = 1.0  # in standard errors
_LEAST_EXPLORATION = 0.003
_HOT_EXPLORATION = 0.2
_MOST_FROM_HISTORY = 1000


class Knowledge(NamedTuple):
    model: Model
    rates: tuple[Floats, Floats] | None  # of success by arm: as seen, and allowing for what is pending


def select(query: RecommendQuery, knowledge: Knowledge, temperature: float, velocity: Velocity, cited: int) -> Choice:
    model = knowledge.model
    actions = list((candidates_of(query) or _from_history(query, model)).values())
    arms = np.array([model.arms.get(action.type, -1) for action in actions])
    estimates = model.estimate(feature_vector(query.context))
    rewards, chances = estimates.rewards, estimates.chances
    if knowledge.rates:
        allowed = _allow_for_pending(chances, *knowledge.rates)
        rewards, chances = rewards + (allowed - chances) * model.worth_of_success, allowed
    rewards, errors = rewards[arms], estimates.errors[arms]

    weights = _softmax_of_bounds(rewards, errors, temperature, cautious=velocity.widening)
    figures = model.in_reward_units(rewards).tolist(), chances[arms].tolist(), model.support[arms].tolist()
    options = [
        Option(action, reward if support else None, round(10_000 * chance) / 100 if support else 0.0, support)
        for action, reward, chance, support in zip(actions, *figures, strict=True)
    ]
    # What leads is what is best known to pay; an optimistic try of something else is exploration.
    merits = rewards + errors * _CAUTION if velocity.widening else rewards
    order = np.lexsort((-merits, model.support[arms] == 0))
    options = [options[at] for at in order.tolist()]
    share_out(options, weights[order].tolist(), query.max_exploration)

    def explain(option: Option) -> Evidence:
        type = option.action.type
        nearest = (
            model.nearest(estimates, model.arms[type], cited)
            if option.support
            else model.last_before_change(type, cited)
        )
        citations = [each.citation(math.log(max(weight, 1e-300))) for each, weight in nearest]
        return Evidence(citations, any(each.detailed for each, _ in nearest))

    def is_clear(leader: Option, other: Option) -> bool:
        first, second = ([action.type for action in actions].index(each.action.type) for each in (leader, other))
        return bool(rewards[first] - rewards[second] > _CLEAR_LEAD * math.hypot(errors[first], errors[second]))

    return Choice(options, explain, is_clear, _remark(knowledge, model.arms.get(options[0].action.type)), "episode")


def _from_history(query: RecommendQuery, model: Model) -> dict[str, Action]:
    types = sorted(model.arms, key=lambda type: -model.support[model.arms[type]])[:_MOST_FROM_HISTORY]
    actions = {type: Action(type) for type in types}
    if query.default is not None:
        actions[as_action(query.default).type] = as_action(query.default)
    return actions


def _allow_for_pending(chances: Floats, seen: Floats, final: Floats) -> Floats:
    return np.where(final < seen, chances * final / seen, 1 - (1 - chances) * (1 - final) / (1 - seen))


def _softmax_of_bounds(rewards: Floats, errors: Floats, temperature: float, *, cautious: bool = False) -> Floats:
    bounds = rewards + errors * (_CAUTION if cautious else _OPTIMISM)
    best = bounds.argmax()
    weights = np.exp((bounds - bounds[best]) / (_SOFTNESS * np.hypot(errors, errors[best])))
    uniform = _LEAST_EXPLORATION + _HOT_EXPLORATION * temperature / 100
    return np.asarray(weights * ((1 - uniform) / weights.sum()) + uniform / len(weights))


def _remark(knowledge: Knowledge, leader: int | None) -> str:
    clauses = []
    if (changed_at := knowledge.model.changed_at) is not None:
        clauses.append(
            f"results changed around {from_micros(changed_at):%Y-%m-%d %H:%M} UTC, so older ones are ignored"
        )
    if knowledge.rates and leader is not None:
        seen, final = (rates[leader] for rates in knowledge.rates)
        if not math.isclose(seen, final, abs_tol=0.05):
            clauses.append(f"pending outcomes should take the leader's success rate from {seen:.0%} to {final:.0%}")
    text = "; ".join(clauses)
    return text and f"{text[0].upper()}{text[1:]}."
