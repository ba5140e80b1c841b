"""Warnings of features that a domain's episodes cannot speak to, which would otherwise be ignored in silence."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches

import numpy as np

from gesa.messages.events import Feature
from gesa.retrieval.features import as_numbers
from gesa.retrieval.index import DomainIndex

_MOST_WARNINGS = 10
_MOST_COMPARED = 1000  # names
_LONGEST = 100
_RARE = 0.05  # of the other type's episodes
_BOOLEANS = [as_numbers({"": each})["", False] for each in (False, True)]


def unfamiliar_features(features: Mapping[str, Feature], index: DomainIndex) -> list[str]:
    """Those that the domain has never seen, or usually has as another type."""
    return [warning for warning, _ in zip(_warnings(features, index), range(_MOST_WARNINGS), strict=False)]


def _warnings(features: Mapping[str, Feature], index: DomainIndex) -> Iterator[str]:
    for name, value in features.items():
        is_number = not isinstance(value, str | bool)
        own, other = index.features[name, is_number], index.features[name, not is_number]
        if not own and not other:
            yield f"The feature {name[:_LONGEST]!r} is ignored, as this domain has never seen it.{_hint(name, index)}"
        elif own <= _RARE * other or (_may_be_boolean(value) and _is_boolean(name, index) == isinstance(value, str)):
            usual = (
                "a number"
                if not is_number and own <= other
                else "true or false"
                if _is_boolean(name, index)
                else "text"
            )
            given = "a number" if is_number else "text" if isinstance(value, str) else "true or false"
            yield f"The feature {name[:_LONGEST]!r} is {given} here, but usually {usual}; the two are not compared."


def _hint(name: str, index: DomainIndex) -> str:
    known = {each[:_LONGEST].lower(): each for (each, _), count in index.features.most_common(_MOST_COMPARED) if count}
    close = get_close_matches(name[:_LONGEST].lower(), known, 1, 0.7)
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
