"""The `gesa` policy: Generative Episodic Simulated Annealing as published (Shatny, 2026)."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from gesa.messages.events import Action
from gesa.messages.queries import RecommendQuery
from gesa.policies.learned.examples import learned_reward
from gesa.policies.parameters import Precedent, shares_of
from gesa.policies.protocol import Choice, Evidence, Option, candidates_of, cold_start, share_out
from gesa.policies.signals import Velocity

# Above this temperature, a candidate needs this support and this confidence.
_ANNEALING = [(70, 0, 0), (40, 1, 0), (20, 3, 0), (-math.inf, 5, 60)]


def choose(
    query: RecommendQuery,
    precedents: Sequence[Precedent],
    temperature: float,
    velocity: Velocity,
    reward_weights: Mapping[str, float],
) -> Choice:
    """The precedents are the retrieved episodes, best first."""
    by_type = defaultdict(list)
    for precedent in precedents:
        by_type[precedent.action.type].append(precedent)
    candidates = candidates_of(query) or {type: Action(type) for type in by_type}
    if not candidates:
        return cold_start(query)
    options = [_weigh(action, by_type[type], reward_weights) for type, action in candidates.items()]

    support, confidence = next(needs for floor, *needs in _ANNEALING if temperature > floor)
    survivors = {id(option) for option in options if option.support >= support and option.confidence >= confidence}

    def merit(option: Option) -> tuple[bool, float, int]:
        sureness = option.confidence / 100 if velocity.widening else 1
        failures = sum(not precedent.outcome.success for precedent in by_type[option.action.type])
        return id(option) in survivors, round(option.confidence * option.support * sureness, 6), -failures

    options.sort(key=merit, reverse=True)
    share_out(options, [float(merit(option) == merit(options[0])) for option in options], query.max_exploration)
    choice = Choice(options, lambda option: _cite(by_type[option.action.type]), _is_clear)
    if not survivors:
        needs = f"support {support}" + (f" and confidence {confidence}" if confidence else "")
        choice.remark = f"No candidate survived annealing, which needs {needs}, so this is the best of all."
    return choice


def _is_clear(leader: Option, other: Option) -> bool:
    return leader.confidence * leader.support > 2 * other.confidence * other.support


def _cite(precedents: Sequence[Precedent]) -> Evidence:
    return Evidence(tuple(precedent.id for precedent in precedents), lambda: precedents)


def _weigh(action: Action, precedents: Sequence[Precedent], reward_weights: Mapping[str, float]) -> Option:
    if not precedents:
        return Option(action)
    shares = list(zip(shares_of(precedents), (precedent.outcome for precedent in precedents), strict=True))
    reward = sum(share * learned_reward(outcome, reward_weights) for share, outcome in shares)
    return Option(
        action,
        # Rounded, as the clock leaves noise in the last digits and a repeated query must get the same answer.
        expected_reward=float(f"{reward:.10g}"),
        confidence=round(100 * sum(share for share, outcome in shares if outcome.success), 8),
        support=len(precedents),
    )
