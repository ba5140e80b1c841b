"""Reads and checks what a `recommend` query offers."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import msgspec
from humanfriendly import InvalidTimespan, parse_timespan
from msgspec.structs import replace

from gesa.decoding import forms
from gesa.decoding.limits import ECHO_BYTES, MOST_TUNED, Limits, check_size
from gesa.messages.base import SCALARS, encode
from gesa.messages.events import Action, Name, Range
from gesa.messages.features import flatten
from gesa.messages.queries import GetQuery, RecommendQuery

_LARGEST_END = 2**53
_LONGEST_WAIT = 3600
_CANDIDATES = tuple[Name | Action, ...]
_FLAT = SCALARS | {tuple}

# Only a union has to be told its kind.
_strict_query = msgspec.json.Decoder(RecommendQuery | GetQuery).decode


def read_recommend(fields: dict[str, Any], limits: Limits) -> RecommendQuery:
    """Raises Refused, naming the field."""
    if isinstance(given := fields.get("candidates"), list):
        check_size("candidates", len(given), limits.candidates, "candidates")
    if plain := given and _plain(given):
        query = replace(forms.read(fields | {"candidates": None}, RecommendQuery), candidates=plain)
    else:
        query = forms.read(fields, RecommendQuery)
    return _checked(query, limits, is_plain=bool(plain))


def read_plain_recommend(json: bytes, limits: Limits) -> RecommendQuery | None:
    """Reads a clean query in one strict pass. Returns None for any other, which `read_recommend` may take or refuse."""
    try:
        query = _strict_query(json)
    except (ValueError, RecursionError):
        return None
    if (
        not isinstance(query, RecommendQuery)
        or query.as_of
        or query.expires_at
        or len(query.candidates) > limits.candidates
    ):
        return None
    names = query.id or "", query.reply_to or "", query.episode_id or "", query.context.domain
    if any(map(str.isspace, names)) or not _FLAT.issuperset(map(type, (query.context.features or {}).values())):
        return None
    offered = query.candidates if query.default is None else (*query.candidates, query.default)
    return _checked(query, limits, is_plain=True) if _are_plain(offered) else None


def _checked(query: RecommendQuery, limits: Limits, *, is_plain: bool) -> RecommendQuery:
    has_actions = Action in map(type, query.candidates)
    first: dict[str, tuple[int, Action]] = {}
    for index, candidate in enumerate(query.candidates if has_actions else ()):
        action = Action(candidate) if isinstance(candidate, str) else candidate
        earlier, other = first.setdefault(action.type, (index, action))
        if other is not action and other != action:
            expected = f"a type of its own, as candidates[{earlier}] differs from it and actions are told apart by type"
            forms.refuse(f"candidates[{index}].type", action.type, expected)
        if action.tune or not is_plain or len(action.features or ()) > limits.features:
            _check_action(action, f"candidates[{index}]", limits)
    if isinstance(query.default, Action):
        _check_action(query.default, "default", limits)
    if query.alternatives is not None and query.alternatives < 0:
        forms.refuse("alternatives", query.alternatives, "a whole number, at least 0")
    if query.dry_run and query.record:
        forms.refuse("record", True, "no record beside dryRun, as a dry run leaves nothing behind")
    seconds_within(query)
    if query.echo:
        check_size("echo", len(encode(query.echo)), ECHO_BYTES, "bytes")
    check_size("tags", len(query.tags), limits.tags, "tags")
    if query.count is not None:
        distinct = len(first or set(query.candidates))
        if query.count < 1 or 0 < distinct < query.count:
            most = f" and at most the {distinct:,} candidates" if distinct else ""
            forms.refuse("count", query.count, f"at least 1{most}")
        check_size("count", query.count, limits.slots, "slots")
        last_id = f"{query.episode_id}:{query.count - 1}" if query.count > 1 else ""
        check_size("the last slot's id", len(last_id.encode()), limits.id_bytes, "bytes")
    if (first and any(each.model for _, each in first.values())) or getattr(query.default, "model", None):
        candidates = query.candidates and tuple(map(_with_own_model, query.candidates))
        return replace(query, candidates=candidates, default=query.default and _with_own_model(query.default))
    return query


def _with_own_model(offered: str | Action) -> str | Action:
    """A `model` in what is offered is the caller's own, such as a language model's name, so gesa's id must spare it."""
    if isinstance(offered, str) or not offered.model:
        return offered
    return replace(offered, model=None, extra={**(offered.extra or {}), "model": offered.model})


def seconds_within(query: RecommendQuery) -> float | None:
    """Raises Refused."""
    if (given := query.within) is None:
        return None
    try:
        seconds: float = parse_timespan(given) if isinstance(given, str) else given
    except InvalidTimespan:
        seconds = 0
    if type(seconds) not in (int, float) or not 0 < seconds <= _LONGEST_WAIT:
        forms.refuse("within", given, f"a duration such as 20ms, or seconds; above 0 and up to {_LONGEST_WAIT} s")
    return seconds


def _plain(candidates: Any) -> tuple[str | Action, ...]:
    """Those of a clean catalogue, in one strict pass; else none."""
    with suppress(msgspec.ValidationError):
        found: tuple[str | Action, ...] = msgspec.convert(candidates, _CANDIDATES)
        if _are_plain(found):
            return found
    return ()


def _are_plain(offered: Sequence[Any]) -> bool:
    """Returns whether the lenient forms would read them as the strict decoder has."""
    if Action not in map(type, offered):
        return not any(map(str.isspace, offered))
    types = (each if isinstance(each, str) else each.type for each in offered)
    features = [each.features.values() for each in offered if not isinstance(each, str) and each.features]
    return not any(map(str.isspace, types)) and SCALARS.issuperset(map(type, chain.from_iterable(features)))


def _check_action(action: Action, path: str, limits: Limits) -> None:
    check_size(f"{path}.features", len(flatten(action.features)), limits.features, "features")
    check_size(f"{path}.tune", len(action.tune or ()), MOST_TUNED, "parameters")
    for name, range in (action.tune or {}).items():
        _check_range(range, f"{path}.tune.{name}")


def _check_range(range: Range, path: str) -> None:
    if range.min >= range.max or (range.integer and math.ceil(range.min) > range.max):
        forms.refuse(
            path, range, "min below max" + ", with a whole number between" * range.integer + ", as it is empty"
        )
    if range.log and range.min <= 0:
        forms.refuse(f"{path}.min", range.min, "a number above 0, as log is set")
    if max(-range.min, range.max) > _LARGEST_END:
        forms.refuse(path, range, f"ends within ±{_LARGEST_END:.0e}")
