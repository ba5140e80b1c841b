"""From a caller's arguments to JSON, and from a reply to what the caller expects."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import msgspec

from gesa.decoding.envelopes import mend_surrogates
from gesa.decoding.values import as_json_values
from gesa.errors import QueryError, Refused
from gesa.messages.base import Message, encode, to_builtin
from gesa.messages.events import Action, Context
from gesa.messages.replies import ErrorReply, GetReply, Recommendation, ReplayReply, Reply, RetrieveReply

Wire = Mapping[str, Any]
ContextLike = Context | Wire | str
Candidates = Iterable[Action | Wire | str] | None
R = TypeVar("R", GetReply, RetrieveReply, Recommendation, ReplayReply)


def get_query(episode_id: str, fields: Wire) -> Wire:
    """In wire form, as are the next three."""
    return {"kind": "get", "episodeId": episode_id, **fields}


def retrieve_query(context: ContextLike, fields: Wire) -> Wire:
    """The context may be just a domain."""
    return {"kind": "retrieve", "context": _as_context(context), **fields}


def recommend_query(context: ContextLike, candidates: Candidates, fields: Wire) -> Wire:
    """Candidates may be any iterable."""
    listed = candidates if candidates is None or isinstance(candidates, str) else list(candidates)
    return {"kind": "recommend", "context": _as_context(context), "candidates": listed, **fields}


def replay_query(goal: str, fields: Wire) -> Wire:
    """Fields keep their snake_case names, which the decoder takes."""
    return {"kind": "replay", "goal": goal, **fields}


def expect(kind: type[R], reply: Reply) -> R:
    """The reply as its kind. An error reply raises QueryError."""
    if isinstance(reply, ErrorReply):
        raise QueryError(reply.error.code, reply.error.message)
    assert isinstance(reply, kind)
    return reply


def _as_context(context: ContextLike) -> Context | Wire:
    return {"domain": context} if isinstance(context, str) else context


def to_json(message: Message | Wire) -> bytes:
    """Raises Refused for what JSON cannot hold."""
    try:
        try:
            return encode(as_json_values(message))
        except UnicodeEncodeError:  # half of an emoji, as `json.loads` lets through
            return mend_surrogates(
                json.dumps(msgspec.to_builtins(as_json_values(message), enc_hook=to_builtin)).encode()
            )
    except (TypeError, ValueError, RecursionError) as error:
        raise Refused("malformed", f"expected what JSON can hold: {error}") from None
