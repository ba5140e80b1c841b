"""What all messages share: camelCase on the wire, and no mutation."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, TypeVar, cast

import msgspec

T = TypeVar("T")

SCALARS = {str, int, float, bool, type(None)}


class _Unlisted(tuple[()]):
    """A default that differs from an empty list, so that an empty list is not left out of the JSON."""

    def __reduce__(self) -> str:
        return "UNLISTED"


UNLISTED = _Unlisted()


def to_builtin(value: Any) -> Any:
    """For what msgspec does not know."""
    if isinstance(value, Mapping):
        return dict(value)
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values
        return None
    if hasattr(value, "to_pydatetime"):
        return value.to_pydatetime()
    if hasattr(value, "tolist"):  # NumPy
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")


encode = msgspec.json.Encoder(enc_hook=to_builtin).encode


class Message(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """Read-only, with camelCase names on the wire."""

    def to_dict(self) -> dict[str, Any]:
        """A copy in wire form."""
        return cast(dict[str, Any], msgspec.json.decode(encode(self)))


def freeze(value: T) -> T:
    """A copy that is read-only at every depth. Decoding leaves plain dicts and lists, as the join needs its speed."""
    frozen: Any = value
    if isinstance(value, Message):
        frozen = type(value)(*_freeze_each(msgspec.structs.astuple(value)))
    elif isinstance(value, dict):
        frozen = MappingProxyType(dict(zip(value, _freeze_each(value.values()), strict=True)))
    elif isinstance(value, list | tuple):
        frozen = tuple(_freeze_each(value))
    return cast(T, frozen)


def _freeze_each(values: Iterable[Any]) -> list[Any]:
    return [value if type(value) in SCALARS else freeze(value) for value in values]
