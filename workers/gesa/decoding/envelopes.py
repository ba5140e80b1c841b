"""Finds the JSON objects in a record, however a producer has wrapped them."""

import base64
import codecs
from typing import Any

import msgspec

from gesa.decoding.limits import check_nesting
from gesa.errors import Refused

_SCHEMA_REGISTRY_HEADER = 5
_DEEPEST_WRAPPING = 200  # envelopes add levels of their own; the event inside is checked against the real limit
_MOST_ENVELOPES = 4

_read_raw = msgspec.json.Decoder(msgspec.Raw).decode
_read_array = msgspec.json.Decoder(list[msgspec.Raw]).decode
_read_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def unwrap(record: bytes, envelopes: int = 0) -> list[bytes]:
    """The record's events, each byte for byte. What cannot be unwrapped comes back whole, for `parse` to refuse."""
    if record[:1] == b"\0":
        record = record[_SCHEMA_REGISTRY_HEADER:]
    record = record.removeprefix(codecs.BOM_UTF8).strip()
    if not _is_json(record):
        lines = [line for line in map(bytes.strip, record.split(b"\n")) if line]
        # A line of a broken, indented event may be an object too, but then the first line is no whole object.
        if len(lines) > 1 and any(_is_object(line) for line in (lines[0], *_unindented(record))):
            return [event for line in lines for event in unwrap(line, envelopes)]
        return [record]
    items = [bytes(item) for item in _read_array(record)] if record.startswith(b"[") else [record]
    return [event for item in items for event in _open_envelope(item, envelopes)]


def parse(json: bytes, nesting: int) -> dict[str, Any]:
    check_nesting(json, nesting)
    try:
        value = msgspec.json.decode(json)
    except msgspec.ValidationError as error:
        raise Refused("invalid", f"expected finite numbers: {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Refused("malformed", f"expected UTF-8 JSON, got {json[:60]!r}: {error}") from None
    if not isinstance(value, dict):
        raise Refused("malformed", f"expected a JSON object, got {json[:60].decode(errors='replace')}")
    return value


def _unindented(record: bytes) -> list[bytes]:
    return [line for line in record.split(b"\n") if line.startswith(b"{")]


def _is_object(json: bytes) -> bool:
    return json.startswith(b"{") and _is_json(json)


def _is_json(json: bytes) -> bool:
    try:
        check_nesting(json, _DEEPEST_WRAPPING)
        _read_raw(json)
    except ValueError:
        return False
    return True


def _open_envelope(json: bytes, envelopes: int) -> list[bytes]:
    if envelopes == _MOST_ENVELOPES or (b'"specversion"' not in json and b'"payload"' not in json):
        return [json]
    try:
        fields = _read_object(json)
        if "specversion" in fields and "data_base64" in fields:
            inside = base64.b64decode(msgspec.json.decode(fields["data_base64"], type=str))
        elif "specversion" in fields and "data" in fields:
            inside = bytes(fields["data"])
        elif fields.keys() == {"schema", "payload"}:
            inside = bytes(fields["payload"])
        else:
            return [json]
        if inside.startswith(b'"'):
            inside = msgspec.json.decode(inside, type=str).encode()
    except ValueError:
        return [json]
    return unwrap(inside, envelopes + 1)
