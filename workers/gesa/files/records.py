"""JSON, JSON Lines and Parquet: formats whose values have types."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import ijson
import msgspec

from gesa.errors import GesaError, Refused
from gesa.files.source import Row, Source, flatten
from gesa.files.text import open_text

_CHUNK = 1 << 16
# Python writes these, and ijson takes none. They pass through it as numbers that no double can be, also inside text.
_STAND_INS = {"NaN": "1E+999901", "Infinity": "1E+999902"}

_encode = msgspec.json.Encoder(decimal_format="number").encode


def read_json(path: Path, encoding: str) -> Source:
    """An array, JSON Lines, or values one after another."""
    with open_text(path, encoding) as file:
        start = file.read(1 << 20).lstrip().split("\n", 2)[:2]
    is_array = start[0].startswith("[")
    one_a_line = not is_array and any(re.fullmatch(r"\{.*\}\s*,?\s*", line) for line in start)

    def rows() -> Iterator[Row]:
        with open_text(path, encoding) as file:
            for number, value in json_lines(file) if one_a_line else _values(file, "item" * is_array):
                for record in _unwrapped(value):
                    yield number, _cells(record)

    return Source(rows, typed=True, unit="line" if one_a_line else "record")


def read_parquet(path: Path) -> Source:
    """A batch at a time."""
    import pyarrow.parquet

    def rows() -> Iterator[Row]:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            records = (each for batch in file.iter_batches(2000) for each in batch.to_pylist(maps_as_pydicts="lossy"))
            yield from enumerate(map(flatten, records), 1)

    return Source(rows, typed=True, unit="row")


def json_lines(file: IO[str]) -> Iterator[tuple[int, Any]]:
    """Numbered; a line that is no JSON gives its refusal."""
    for number, line in enumerate(file, 1):
        if line.strip():
            try:
                yield number, json.loads(line.rstrip().removesuffix(","))
            except (ValueError, RecursionError) as error:
                yield number, Refused("malformed", f"expected JSON: {error}")


def _values(file: IO[str], prefix: str) -> Iterator[tuple[int, Any]]:
    """The items of an array, or values one after another, without holding the whole file."""
    number = 0
    try:
        for number, value in enumerate(ijson.items(ijson.from_iter(_strict(file)), prefix, multiple_values=True), 1):
            text = _encode(value).decode()
            for word, stand_in in _STAND_INS.items():
                text = text.replace(stand_in, word)
            yield number, json.loads(text)
    except ijson.JSONError as error:
        cause = "the file is cut short" if "premature EOF" in str(error) else str(error).splitlines()[0]
        raise GesaError(f"the JSON is broken after {number:,} records: {cause}") from None


def _strict(file: IO[str]) -> Iterator[bytes]:
    while chunk := file.read(_CHUNK):
        if len(chunk) < _CHUNK:
            chunk = re.sub(r",\s*]\s*$", "]", chunk)
        while chunk[-1] in "NaInfit" and (more := file.read(1)):
            chunk += more
        for word, stand_in in _STAND_INS.items():
            chunk = chunk.replace(word, stand_in)
        yield chunk.encode()


def _unwrapped(value: Any) -> list[Any]:
    """An API's reply may hold the records under one name, such as `data`."""
    if isinstance(value, dict) and len(value) <= 4 and not value.keys() & {"id", "action", "context"}:
        lists = [each for each in value.values() if isinstance(each, list) and each and isinstance(each[0], dict)]
        return lists[0] if len(lists) == 1 else [value]
    return value if isinstance(value, list) else [value]


def _cells(record: Any) -> dict[str, Any] | Refused:
    try:
        if isinstance(record, dict):
            return flatten(record)
    except RecursionError:
        return Refused("too_large", "the JSON is nested too deeply")
    return record if isinstance(record, Refused) else Refused("malformed", f"expected an object, got {record!r:.60}")
