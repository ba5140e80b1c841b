"""Warnings of features that a domain's episodes cannot speak to, which would otherwise be ignored in silence."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from itertools import islice

import numpy as np

from gesa.messages.events import Feature
from gesa.messages.features import ITEM, flatten
from gesa.messages.queries import RecommendQuery
from gesa.retrieval.features import ACTION, as_numbers
from gesa.retrieval.index import DomainIndex

_MOST_WARNINGS = 10
_MOST_COMPARED = 1000  # names
_LONGEST = 100
_CANDIDATES_CHECKED = 3
_RARE = 0.05  # of the other type's episodes
_BOOLEANS = [as_numbers({"": each})["", False] for each in (False, True)]


def unfamiliar_features(query: RecommendQuery, index: DomainIndex) -> list[str]:
    """Those that the domain has never seen, or usually has as another type."""
    features = dict(flatten(query.context.features))
    for candidate in query.candidates[:_CANDIDATES_CHECKED]:
        features |= {} if isinstance(candidate, str) else flatten(candidate.features, ACTION)
    return list(islice(_warnings(features, index), _MOST_WARNINGS))


def _warnings(features: Mapping[str, Feature], index: DomainIndex) -> Iterator[str]:
    for name, value in features.items():
        is_number = not isinstance(value, (str, bool))
        own, other = index.features.get((name, is_number), 0), index.features.get((name, not is_number), 0)
        if ITEM in name or (is_number and own > _RARE * other):
            continue
        shown = repr(name.removeprefix(ACTION)[:_LONGEST]) + " of the candidates" * name.startswith(ACTION)
        if not own and not other:
            yield f"The feature {shown} is ignored, as this domain has never seen it.{_hint(name, index)}"
        elif own <= _RARE * other or (_may_be_boolean(value) and _is_boolean(name, index) == isinstance(value, str)):
            usual = (
                "a number"
                if not is_number and own <= other
                else "true or false"
                if _is_boolean(name, index)
                else "text"
            )
            given = "a number" if is_number else "text" if isinstance(value, str) else "true or false"
            yield f"The feature {shown} is {given} here, but usually {usual}; the two are not compared."


def _hint(name: str, index: DomainIndex) -> str:
    prefix, common = ACTION * name.startswith(ACTION), index.features.most_common(_MOST_COMPARED)
    names = (each.removeprefix(prefix) for (each, _), count in common if count and each.startswith(prefix))
    known = {each[:_LONGEST].lower(): each for each in names if each.isprintable()}
    close = get_close_matches(name.removeprefix(prefix)[:_LONGEST].lower(), known, 1, 0.7)
    return f" Did you mean {known[close[0]][:_LONGEST]!r}?" if close else ""


def _may_be_boolean(value: Feature) -> bool:
    return isinstance(value, bool) or (isinstance(value, str) and value.lower() in ("true", "false", "yes", "no"))


def _is_boolean(name: str, index: DomainIndex) -> bool | None:
    """By the latest block in memory that has it."""
    for block in reversed(index.blocks):
        if block.columns is not None and (held := block.columns.features.get((name, False))):
            values = held[1][:200]
            return bool(2 * np.count_nonzero((values == _BOOLEANS[0]) | (values == _BOOLEANS[1])) > len(values))
    return None
