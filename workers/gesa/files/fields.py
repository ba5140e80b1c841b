"""The fields that a column can be mapped to, taken from the model."""

import difflib
from typing import Literal, NamedTuple

from msgspec import inspect

from gesa.errors import GesaError
from gesa.files.source import plain
from gesa.messages.events import ActionEvent

Kind = Literal["text", "number", "truth", "time", "list", "object", "any"]


class Field(NamedTuple):
    """A place in an action event that a column can fill."""

    path: tuple[str, ...]
    kind: Kind

    @property
    def name(self) -> str:
        return ".".join(self.path)


def _leaves(info: inspect.Type, path: tuple[str, ...] = ()) -> list[Field]:
    if isinstance(info, inspect.UnionType):
        return _leaves(info.types[0], path)
    if isinstance(info, inspect.StructType):
        return [leaf for field in info.fields for leaf in _leaves(field.type, (*path, field.encode_name))]
    kinds: dict[type, Kind] = {inspect.IntType: "number", inspect.FloatType: "number", inspect.BoolType: "truth"}
    kinds |= {inspect.DateTimeType: "time", inspect.VarTupleType: "list", inspect.DictType: "object"}
    return [Field(path, kinds.get(type(info), "text"))]


_LEFT_OUT = ("outcome.episodeId", "outcome.scope", "action.tune")  # the action has the first two; a query the last

FIELDS = [field for field in _leaves(inspect.type_info(ActionEvent)) if field.name not in _LEFT_OUT]
ASSUMED = Field(("outcome", "assumed"), "truth")  # in an export; such an outcome is not imported

_BY_NAME = {plain(field.name): field for field in (*FIELDS, ASSUMED)}


def find_field(name: str) -> Field | None:
    """Below a free-form object, any name is a field, and keeps its spelling."""
    if field := _BY_NAME.get(plain(name)):
        return field
    parts = name.strip().split(".")
    for depth in 1, 2:
        parent, key = _BY_NAME.get(plain(".".join(parts[:depth]))), ".".join(parts[depth:])
        if parent and parent.kind == "object" and key:
            return Field((*parent.path, key), "number" if parent.path[-1] == "metrics" else "any")
    return None


def require_field(name: str, flag: str) -> Field:
    """Raises GesaError with the likely spelling."""
    if field := find_field(name):
        return field
    names = [field.name for field in FIELDS]
    meant = [each for each in names if plain(each).endswith("." + plain(name))]
    meant = meant or difflib.get_close_matches(name, names, 1, 0.7)
    hint = meant[0] if meant else "a path such as action.type, outcome.success or context.features.NAME"
    raise GesaError(f"{flag} names the field {name!r}, which an episode does not have; expected {hint}")
