"""Features that hold lists and objects, as flat ones."""

from collections.abc import Mapping
from typing import Any

from gesa.messages.base import SCALARS
from gesa.messages.events import Feature

ITEM = "\1"  # between a list's name and one of its strings


def is_flat(features: Mapping[str, Any]) -> bool:
    """Whether it has no list and no object."""
    return SCALARS.issuperset(map(type, features.values()))


def flatten(features: Mapping[str, Any] | None, prefix: str = "") -> Mapping[str, Feature]:
    """An object's names are joined by dots, and each string of a list is a feature that is true."""
    if not features or (not prefix and is_flat(features)):
        return features or {}
    flat: dict[str, Feature] = {}
    for name, value in features.items():
        if type(value) in SCALARS:
            flat |= {} if value is None else {prefix + name: value}
        elif isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat |= {f"{prefix}{name}{ITEM}{item}": True for item in value}
    return flat
