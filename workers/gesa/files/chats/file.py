"""Finds the conversations in a file."""

from collections.abc import Iterator
from typing import Any

import msgspec
from xxhash import xxh3_128_hexdigest

from gesa.decoding.envelopes import mend_surrogates
from gesa.decoding.limits import check_nesting
from gesa.errors import Refused
from gesa.files.chats.logs import Json, Line, Log, Skipped
from gesa.files.chats.readers import LINE_READERS, LOG_READERS
from gesa.files.chats.turns import turns_of
from gesa.files.lines import read_batches
from gesa.messages.base import encode

_DEEPEST = 200
_UNKNOWN = "messages is missing or empty; expected a conversation with a list of messages"


def chat_turns(
    file: str, fields: Json, encoding: str | None, skipped: Skipped
) -> Iterator[tuple[int, bytes | Refused]]:
    """The events of every conversation in a file, with their lines."""
    for line, log in _logs(file, encoding, skipped):
        if isinstance(log, Refused):
            yield line, log
            continue
        # The id of an unnamed log comes from its content, so that importing it twice changes nothing.
        id = log.id or xxh3_128_hexdigest(msgspec.json.encode(log.fields, order="sorted"))
        turns = turns_of(log._replace(id=id), fields, skipped)
        yield from ((line, encode(turn)) for turn in turns)
        if not turns and "messages" in log.fields:
            yield line, Refused("invalid", _UNKNOWN)


def _logs(file: str, encoding: str | None, skipped: Skipped) -> Iterator[tuple[int, Log | Refused]]:
    """Messages that name their conversation are gathered from the whole file, and others until the next log."""
    gathered: dict[str | None, tuple[int, Any, list[Json]]] = {}

    def ended(key: str | None) -> Iterator[tuple[int, Log]]:
        line, id, messages = gathered.pop(key, (0, None, []))
        if messages:
            yield line, Log(id, messages, {"id": id, "messages": messages})

    for number, value in _values(file, encoding):
        if isinstance(found := _read(value, skipped), Line):
            key = None if found.conversation is None else str(found.conversation)
            gathered.setdefault(key, (number, found.conversation, []))[2].extend(filter(None, [found.message]))
            continue
        if isinstance(found, Log):
            yield from ended(None)
        yield number, found
    for key in list(gathered):
        yield from ended(key)


def _values(file: str, encoding: str | None) -> Iterator[tuple[int, Any]]:
    """An array holds conversations, or the messages of several, unless it is the messages of one."""
    for number, line in (each for batch in read_batches(file, 100, encoding) for each in batch):
        try:
            check_nesting(line, _DEEPEST)
            value = msgspec.json.decode(mend_surrogates(line))
        except ValueError as error:
            value = Refused("malformed", f"expected UTF-8 JSON: {error}")
        items = value if isinstance(value, list) and value else None
        if items is None or _is_one_conversation(items):
            yield number, value
        else:
            yield from ((number, each) for each in items)


def _is_one_conversation(items: list[Any]) -> bool:
    found = [_read(each, Skipped()) if isinstance(each, dict) else None for each in items]
    return isinstance(found[0], Line) and all(each.conversation is None for each in found if isinstance(each, Line))


def _read(value: Any, skipped: Skipped) -> Log | Line | Refused:
    if isinstance(value, Refused):
        return value
    value = {"messages": value} if isinstance(value, list) else value
    readers = [*LOG_READERS, *LINE_READERS] if isinstance(value, dict) else []
    if isinstance(value, dict) and ("role" in value or "call_id" in value) and "messages" not in value:
        readers = list(LINE_READERS)
    return next(filter(None, (read(value, skipped) for read in readers)), Refused("invalid", _UNKNOWN))
