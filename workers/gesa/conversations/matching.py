"""The steps of a found episode that made it match."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from gesa.conversations.outline import GAP, clip
from gesa.conversations.terms import TOKEN, count_terms, terms_of
from gesa.messages.turns import Step

_MOST = 3
_CLOSE = 0.75  # of the best step's merit
_CHARS, _LEAD = 300, 100


def matched_steps(
    steps: Sequence[Step], shares: Mapping[int, float], cosines: Mapping[str | None, float]
) -> list[Step]:
    """In their order, each cut to the place of its rarest word from the query."""
    goal, merits = next((step for step in steps if step.role == "user"), None), []
    for step in steps:
        words = sum(shares[term] for term in shares.keys() & count_terms(step.text).keys())
        cosine = cosines.get(step.turn_id, cosines.get(None, 0) if step is goal else 0)
        merits.append(1 - (1 - max(cosine, 0)) * (1 - words))
    best = sorted(range(len(steps)), key=lambda at: -merits[at])[:_MOST]
    kept = sorted(at for at in best if merits[at] > _CLOSE * merits[best[0]])
    return [replace(steps[at], text=_excerpt(steps[at].text, shares)) for at in kept]


def _excerpt(text: str, shares: Mapping[int, float]) -> str:
    if len(text) <= _CHARS:
        return text
    worths = (
        (sum(shares.get(term, 0) for term in terms_of(each[0][:200])), -each.start()) for each in TOKEN.finditer(text)
    )
    worth, before = max(worths, default=(0, 0))
    if not worth:
        return clip(text, _CHARS)
    start = min(max(-before - _LEAD, 0), len(text) - _CHARS)
    return GAP * (start > 0) + text[start : start + _CHARS] + GAP * (start + _CHARS < len(text))
