"""What a policy hands back, and the draw from it."""

import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec

from gesa.messages.events import Action
from gesa.messages.queries import RecommendQuery
from gesa.policies.parameters import Precedent


class Option(msgspec.Struct):
    action: Action
    expected_reward: float | None = None
    confidence: float = 0.0
    support: int = 0
    probability: float = 0.0


class Evidence(NamedTuple):
    refs: tuple[str, ...] = ()
    precedents: Callable[[], Sequence[Precedent]] = tuple  # read only if the action must be filled in


class Choice(msgspec.Struct):
    options: list[Option]  # the leading one first
    cite: Callable[[Option], Evidence] = lambda _: Evidence()
    is_clear: Callable[[Option, Option], bool] = lambda *_: False  # whether the first is well ahead of the second
    remark: str = ""
    support_is: str = "similar episode"

    def draw(self, dice: random.Random) -> Option | None:
        if not self.options:
            return None
        return dice.choices(self.options, [option.probability for option in self.options])[0]


def as_action(candidate: str | Action) -> Action:
    return Action(candidate) if isinstance(candidate, str) else candidate


def candidates_of(query: RecommendQuery) -> dict[str, Action]:
    return {action.type: action for action in map(as_action, query.candidates)}


def share_out(options: Sequence[Option], weights: Sequence[float], max_exploration: float | None) -> None:
    """Set probabilities in proportion to the weights, but leave the first option no more often than the cap."""
    total, others = sum(weights), sum(weights[1:])
    leaving = others / total if max_exploration is None else min(others / total, max_exploration)
    for option, weight in zip(options, weights, strict=True):
        option.probability = leaving * weight / others if others else 0.0
    options[0].probability = 1 - leaving


def cold_start(query: RecommendQuery) -> Choice:
    if query.excludes_everything:
        return Choice([], remark="No action is eligible: candidates is empty. Leave it out to choose among those seen.")
    candidates = candidates_of(query)
    actions, weights = list(candidates.values()), [1.0] * len(candidates)
    if query.default is not None:
        default = as_action(query.default)
        listed = candidates.pop(default.type, None)
        actions = [listed if listed and isinstance(query.default, str) else default, *candidates.values()]
        weights = [float(listed is not None or not candidates)] + [1.0] * len(candidates)
    options = [Option(action) for action in actions]
    if options:
        share_out(options, weights, None if query.default is None else query.max_exploration)
    return Choice(options)
