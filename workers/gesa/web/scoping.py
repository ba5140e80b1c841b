"""Keeps what a token sends within the scope that it is bound to."""

from gesa.decoding.envelopes import parse, unwrap
from gesa.decoding.limits import Limits
from gesa.messages.base import encode
from gesa.web.access import Denied


def confine(json: bytes, scope: str, limits: Limits) -> bytes:
    """The event or query, with the scope filled in. Raises Denied if it names another, and Refused."""
    fields = parse(json, limits.nesting)
    if fields.get("scope") not in (None, scope):
        raise Denied(403, "forbidden", f"this token is for the scope {scope!r} alone")
    json = encode(fields | {"scope": scope})
    if unwrap(json) != [json]:
        raise Denied(403, "forbidden", "the message is still inside an envelope; send it bare")
    return json
