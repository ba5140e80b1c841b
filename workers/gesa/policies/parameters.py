"""Fills in what the caller left open of an action, from the episodes that took it."""

import math
import random
from collections.abc import Mapping, Sequence
from typing import Any

from gesa.messages.events import Action, Episode

_LARGEST_EXACT = 2**53
_HOT_SPREAD = 0.25  # of the range seen


def shares_of(log_scores: Sequence[float]) -> list[float]:
    """In proportion to the scores, which may be too small to hold as they are."""
    best = max(log_scores)
    weights = [1.0 if best == -math.inf else math.exp(score - best) for score in log_scores]
    total = sum(weights)
    return [weight / total for weight in weights]


def generate(
    action: Action, similar: Sequence[tuple[Episode, float]], temperature: float, dice: random.Random
) -> Action:
    """The similar episodes, with their log scores, are of this action's type, best first."""
    if not similar:
        return action
    successes = [(each.action, score) for each, score in similar if each.outcome and each.outcome.success]
    model = next(
        (each for each, _ in successes if each.parameters), successes[0][0] if successes else similar[0][0].action
    )
    parameters = model.parameters if action.parameters is None else action.parameters
    if action.parameters is None and successes and model.parameters:
        shares = shares_of([score for _, score in successes])
        seen = [(each.parameters, share) for (each, _), share in zip(successes, shares, strict=True)]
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
