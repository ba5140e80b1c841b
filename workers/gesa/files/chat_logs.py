"""`gesa import --format chat`."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import msgspec

from gesa.decoding.limits import check_nesting
from gesa.errors import Refused
from gesa.files.chat import conversation_named, is_message, read_chat
from gesa.files.lines import read_batches
from gesa.messages.base import encode

_DEEPEST = 200


def chat_turns(file: str, fields: dict[str, str], encoding: str | None) -> Iterator[tuple[int, bytes | Refused]]:
    """The events of every conversation in a file, with their lines."""
    for line, log in _logs(file, encoding):
        try:
            if isinstance(log, Refused):
                raise log
            yield from [(line, encode(turn)) for turn in read_chat(log, fields)]
        except Refused as refusal:
            yield line, refusal


def _logs(file: str, encoding: str | None) -> Iterator[tuple[int, Any]]:
    """Each conversation with its line. Lines that are single messages of one conversation are taken together."""
    values = ((number, _parse(line)) for batch in read_batches(file, 100, encoding) for number, line in batch)
    for (single, id), run in groupby(
        values, lambda each: (one := is_message(each[1]), one and conversation_named(each[1]))
    ):
        if single:
            numbers, messages = zip(*run, strict=True)
            yield numbers[0], {"id": id, "messages": list(messages)}
            continue
        for number, value in run:
            several = isinstance(value, list) and value and not is_message(value[0])
            yield from ((number, log) for log in (value if several else [value]))


def _parse(line: bytes) -> Any:
    try:
        check_nesting(line, _DEEPEST)
        return msgspec.json.decode(line)
    except ValueError as error:
        return Refused("malformed", f"expected UTF-8 JSON: {error}")
