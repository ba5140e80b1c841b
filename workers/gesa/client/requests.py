"""From a caller's arguments to JSON, and from a reply to what the caller expects."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from gesa.errors import QueryError, Refused
from gesa.messages.base import Message, encode
from gesa.messages.events import Action, Context
from gesa.messages.replies import ErrorReply, GetReply, Recommendation, ReplayReply, Reply, RetrieveReply

Wire = Mapping[str, Any]
ContextLike = Context | Wire | str
Candidates = Iterable[Action | Wire | str] | None
R = TypeVar("R", GetReply, RetrieveReply, Recommendation, ReplayReply)


def get_query(episode_id: str, fields: Wire) -> Wire:
    return {"kind": "get", "episodeId": episode_id, **fields}


def retrieve_query(context: ContextLike, fields: Wire) -> Wire:
    return {"kind": "retrieve", "context": _as_context(context), **fields}


def recommend_query(context: ContextLike, candidates: Candidates, fields: Wire) -> Wire:
    listed = candidates if candidates is None or isinstance(candidates, str) else list(candidates)
    return {"kind": "recommend", "context": _as_context(context), "candidates": listed, **fields}


def replay_query(goal: str, fields: Wire) -> Wire:
    return {"kind": "replay", "goal": goal, **fields}


def expect(kind: type[R], reply: Reply) -> R:
    if isinstance(reply, ErrorReply):
        raise QueryError(reply.error.code, reply.error.message)
    assert isinstance(reply, kind)
    return reply


def _as_context(context: ContextLike) -> Context | Wire:
    return {"domain": context} if isinstance(context, str) else context


def to_json(message: Message | Wire) -> bytes:
    try:
        json = encode(message)
        return encode(_spell_out_non_finite(message)) if b"null" in json else json
    except (TypeError, ValueError, RecursionError) as error:
        raise Refused("malformed", f"expected what JSON can hold: {error}") from None


def _spell_out_non_finite(value: Any) -> Any:
    """NaN would be written as null, and a reward of NaN pass for none. Only among features does it mean missing."""
    if isinstance(value, Message):
        fields = {name: getattr(value, name) for name in value.__struct_fields__}
        return type(value)(**_spell_out_non_finite(fields))
    if isinstance(value, Mapping):
        return {name: item if name == "features" else _spell_out_non_finite(item) for name, item in value.items()}
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
