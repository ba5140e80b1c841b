"""Personalizer's lists of objects as features. Requests and logs are read alike, so that learning carries over."""

from collections.abc import Iterable
from typing import Any

DEFAULT_DOMAIN = "personalizer"


def merge_features(objects: Iterable[Any]) -> dict[str, Any]:
    """A name that an earlier object has too gets its object's place after it. Names that start with _ are ignored."""
    merged: dict[str, Any] = {}
    for place, each in enumerate(objects):
        for name, value in each.items() if isinstance(each, dict) else [(str(place), each)]:
            if value is not None and not name.startswith("_"):
                merged[f"{name}#{place}" if name in merged else name] = _feature(value)
    return merged


def _feature(value: Any) -> Any:
    if isinstance(value, dict):
        return merge_features([value])
    if isinstance(value, list) and not all(isinstance(each, str) for each in value):
        return merge_features(value)
    return value
