"""Fills in what the caller left open of an action, from the episodes that took it."""

import math
import random
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gesa.messages.events import Action, EpisodeOutcome

_LARGEST_EXACT = 2**53
_HOT_SPREAD = 0.25  # of the range seen


class Precedent(NamedTuple):
    id: str
    action: Action
    outcome: EpisodeOutcome
    log_score: float


def shares_of(precedents: Sequence[Precedent]) -> list[float]:
    """In proportion to the scores, which may be too small to hold as they are."""
    best = max(precedent.log_score for precedent in precedents)
    weights = [1.0 if best == -math.inf else math.exp(precedent.log_score - best) for precedent in precedents]
    total = sum(weights)
    return [weight / total for weight in weights]


def generate(action: Action, precedents: Sequence[Precedent], temperature: float, dice: random.Random) -> Action:
    """The precedents are of this action's type, best first."""
    if not precedents:
        return action
    successes = [precedent for precedent in precedents if precedent.outcome.success]
    model = next((each for each in successes if each.action.parameters), (successes or precedents)[0]).action
    parameters = model.parameters if action.parameters is None else action.parameters
    if action.parameters is None and successes and model.parameters:
        seen = list(zip((each.action.parameters for each in successes), shares_of(successes), strict=True))
        parameters = _blend(model.parameters, seen, temperature / 100, dice)
    description = model.description if action.description is None else action.description
    return Action(action.type, description, parameters, extra=action.extra)


def _blend(model: Any, seen: Sequence[tuple[Any, float]], heat: float, dice: random.Random) -> Any:
    if isinstance(model, Mapping):
        alike = [(value, share) for value, share in seen if isinstance(value, Mapping)]
        return {
            name: _blend(item, [(value.get(name), share) for value, share in alike], heat, dice)
            for name, item in model.items()
        }
    numbers = [(value, share) for value, share in seen if _is_quantity(value)]
    total = sum(share for _, share in numbers)
    if not _is_quantity(model) or not total:
        return model
    low, high = min(value for value, _ in numbers), max(value for value, _ in numbers)
    blended = sum(value * share for value, share in numbers) / total + dice.gauss() * heat * _HOT_SPREAD * (high - low)
    # Rounded, as the clock leaves noise in the last digits and a repeated query must get the same answer.
    blended = round(blended) if all(type(value) is int for value, _ in numbers) else float(f"{blended:.6g}")
    return max(low, min(high, blended))


def _is_quantity(value: Any) -> bool:
    """An integer too large for a float to hold is taken for an identifier."""
    return type(value) in (int, float) and abs(value) < _LARGEST_EXACT
