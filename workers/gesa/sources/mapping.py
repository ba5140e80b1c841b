"""One source's way from a decoded record to gesa's events."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import msgspec
from xxhash import xxh3_128_hexdigest

from gesa.decoding.decode import EventDecoder, read_query, read_turn
from gesa.decoding.envelopes import parse
from gesa.decoding.limits import Limits, check_size
from gesa.errors import GesaError, Refused, SettingsError
from gesa.files.fields import Field, require_field
from gesa.kafka.keys import domain_key
from gesa.messages.base import Message, encode
from gesa.messages.events import ActionEvent, Outcome, SubjectOutcome
from gesa.messages.queries import RecommendQuery
from gesa.messages.times import from_micros, parse_time, to_micros
from gesa.messages.turns import Control, Turn
from gesa.settings import SourceSettings
from gesa.sources.expressions import Expression, is_true

Json = dict[str, Any]

_MESSAGES: dict[str, tuple[type[Message], ...]] = {
    "action": (ActionEvent,),
    "outcome": (Outcome, SubjectOutcome),
    "turn": (Turn, Control),
    "query": (RecommendQuery,),
}
# Of each line, one choice must be given in full.
_REQUIRED = {
    "action": ["context.domain", "action.type"],
    "outcome": ["episodeId or domain and subject", "reward or success or metrics"],
    "turn": ["conversationId", "role or close or outcome"],
    "query": ["context.domain"],
}
_NAMES = {"id", "episodeId", "subject", "part", "scope", "sessionId", "conversationId", "type", "actionType"}
_ALTERNATIVES = 5


class Mapped(msgspec.Struct, gc=False):
    """One event, or why there is none."""

    item: int
    fields: Json
    json: bytes = b""
    key: str = ""
    refusal: Refused | None = None


class Mapping:
    """Raises SettingsError, naming the setting."""

    def __init__(self, source: SourceSettings, number: int, limits: Limits) -> None:
        self.source, self.name = source, f"sources[{number}]"
        self._limits, self._decode = limits, EventDecoder(limits).decode
        self._where = None if source.where is None else Expression(source.where, f"{self.name}.where")
        self._each = None if source.each is None else Expression(source.each, f"{self.name}.each")
        self.fields: dict[Field, Expression] = {}
        for path, text in _flatten(source.fields):
            self._add(path, text)
        given = {name for field in self.fields for name in (field.name, field.path[0])}
        for line in _REQUIRED[source.kind]:
            if not any(given.issuperset(choice.split(" and ")) for choice in line.split(" or ")):
                raise SettingsError(f"the setting {self.name}.fields lacks {line}, which every {source.kind} needs")
        self.names = {name for each in (self._where, self._each, *self.fields.values()) if each for name in each.names}
        self._makes_ids = "id" not in given and not (source.kind == "outcome" and "episodeId" in given)
        # Whole objects come first, so that single names can be added to them.
        self._steps = [
            (field.path[:-1], field.path[-1], each.evaluate, _converter(field, each), each)
            for field, each in sorted(self.fields.items(), key=lambda pair: len(pair[0].path))
        ]

    def events(self, record: Json, position: tuple[int, ...]) -> Iterator[Mapped]:
        """`position` names the record for good, and gives ids where none is mapped."""
        try:
            views = self._views(record)
        except Refused as refusal:
            yield Mapped(0, {}, refusal=refusal)
            return
        for item, view in enumerate(views):
            mapped = Mapped(item, {})
            try:
                if self._where and not is_true(_evaluate(self._where, view)):
                    continue
                self._fill(mapped.fields, view)
                self._finish(mapped, position)
            except Refused as refusal:
                mapped.refusal = refusal.with_traceback(None)
            yield mapped

    def _add(self, path: str, text: Any) -> None:
        kind, name = self.source.kind, f"{self.name}.fields"
        try:
            field = require_field(path.removeprefix("outcome.") if kind == "outcome" else path, name, *_MESSAGES[kind])
        except GesaError as error:
            raise SettingsError(f"the setting {error}") from None
        if field in self.fields:
            raise SettingsError(f"the setting {name} gives {field.name} twice; expected it once")
        constant = "`" + encode(text).decode().replace("`", "\\`") + "`"
        self.fields[field] = Expression(text if isinstance(text, str) else constant, f"{name}.{path}")

    def _views(self, record: Json) -> list[Json]:
        if self._each is None:
            return [record]
        items = _evaluate(self._each, record)
        if isinstance(items, list):
            return [
                record | (item if isinstance(item, dict) else {}) | {"_item": item, "_index": index, "_record": record}
                for index, item in enumerate(items)
            ]
        is_unwanted = self._where and self._where.names <= record.keys() and not is_true(_evaluate(self._where, record))
        if is_unwanted or (items is None and self._each.text in record):
            return []
        raise Refused("invalid", f"{self._each.name} gives {encode(items).decode()[:80]}; expected a list")

    def _fill(self, event: Json, view: Json) -> None:
        for parents, name, evaluate, convert, expression in self._steps:
            try:
                value = evaluate(view)
            except _EVALUATION_ERRORS:
                value = _evaluate(expression, view)
            if value is None or (convert and (value := convert(value)) is None):
                continue
            holder = event
            for parent in parents:
                inner = holder.get(parent)
                holder[parent] = dict(inner) if isinstance(inner, dict) else {}  # it may be the record's own
                holder = holder[parent]
            holder[name] = value

    def _finish(self, mapped: Mapped, position: tuple[int, ...]) -> None:
        """Checks it as its worker would, so that a reject keeps the record and not what was made of it."""
        fields, kind = mapped.fields, self.source.kind
        if self._makes_ids:
            domain = (fields.get("context") or fields).get("domain", "")
            fields["id"] = xxh3_128_hexdigest(encode([self.source.topic, position, mapped.item, str(domain)]))
        if kind == "query":
            fields = mapped.fields = {"kind": "recommend", "alternatives": _ALTERNATIVES} | fields
        try:
            mapped.json = json = encode(fields)
        except (TypeError, ValueError, RecursionError) as error:
            raise Refused("malformed", f"expected what JSON can hold: {error}") from None
        if kind == "query":
            check_size("the query", len(json), self._limits.event_bytes, "bytes")
            query = read_query(parse(json, self._limits.nesting), self._limits)
            mapped.key = (
                domain_key(query.scope, query.context.domain).decode() if isinstance(query, RecommendQuery) else ""
            )
        elif kind == "turn":
            mapped.key = read_turn(json, self._limits).conversation_id
        else:
            event = self._decode(kind, json)[0][1]
            if isinstance(event, Refused):
                raise event
            mapped.key = event.episode_id if isinstance(event, Outcome) else event.id


_EVALUATION_ERRORS = ValueError, TypeError, ArithmeticError, RecursionError


def _evaluate(expression: Expression, view: Json) -> Any:
    try:
        return expression.evaluate(view)
    except _EVALUATION_ERRORS as error:
        raise Refused("invalid", f"{expression.name} fails: {str(error)[:300]}") from None


def _flatten(fields: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML makes tables of dotted keys."""
    for name, value in fields.items():
        yield from _flatten(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]


def _converter(field: Field, expression: Expression) -> Callable[[Any], Any] | None:
    """To the form that the join reads fastest. What does not convert is left for the decoder to refuse by name."""
    if field.kind == "time":
        return (lambda millis: from_micros(millis * 1000)) if expression.text == "_timestamp" else _as_time
    if field.path[-1] == "revision" and field.kind == "number" and "metrics" not in field.path:
        return _as_revision
    if field.kind == "number":
        return _as_number
    return _as_name if field.kind == "text" and field.path[-1] in _NAMES else None


def _as_time(value: Any) -> Any:
    with suppress(ValueError, OverflowError):
        return value if isinstance(value, str) else parse_time(value)
    return value


def _as_revision(value: Any) -> Any:
    """The time of the last change serves as one."""
    with suppress(ValueError, OverflowError):
        return to_micros(parse_time(value)) if isinstance(value, str) and ":" in value else value
    return value


def _as_number(value: Any) -> Any:
    """JSON would have null for these, and so hide them."""
    return str(value) if type(value) is float and not math.isfinite(value) else value


def _as_name(value: Any) -> Any:
    return str(value) if type(value) is int else value
