"""JSON, JSON Lines and Parquet: formats whose values have types."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from gesa.errors import GesaError, Refused
from gesa.files.source import Row, Source, flatten
from gesa.files.text import open_text

_CHUNK = 1 << 16
_LONGEST_VALUE = 1 << 28
_BETWEEN = re.compile(r"[\s,\[\]]*")

_decode = json.JSONDecoder().raw_decode


def read_json(path: Path, encoding: str) -> Source:
    def rows() -> Iterator[Row]:
        with open_text(path, encoding) as file:
            start = file.read(1 << 20).lstrip().split("\n", 2)[:2]
        one_a_line = any(line.startswith("{") and line.rstrip().endswith("}") for line in start)
        with open_text(path, encoding) as file:
            for number, value in _lines(file) if one_a_line and start[0][0] != "[" else _values(file):
                for record in _unwrapped(value):
                    yield number, _cells(record)

    return Source(rows, typed=True)


def read_parquet(path: Path) -> Source:
    import pyarrow.parquet

    def rows() -> Iterator[Row]:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            records = (each for batch in file.iter_batches(2000) for each in batch.to_pylist(maps_as_pydicts="lossy"))
            yield from enumerate(map(flatten, records), 1)

    return Source(rows, typed=True, unit="row")


def _lines(file: IO[str]) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(file, 1):
        if line.strip():
            try:
                yield number, json.loads(line)
            except (ValueError, RecursionError) as error:
                yield number, Refused("malformed", f"expected JSON: {error}")


def _values(file: IO[str]) -> Iterator[tuple[int, Any]]:
    """The items of an array, or values one after another, without holding the whole file."""
    text, at, line, ended = "", 0, 1, False
    while True:
        start = gap.end() if (gap := _BETWEEN.match(text, at)) else at
        try:
            value, end = _decode(text, start)
        except (ValueError, RecursionError) as error:
            if ended and start == len(text):
                return
            if ended or len(text) - at > _LONGEST_VALUE:
                where = line + text.count("\n", at, getattr(error, "pos", start))
                raise GesaError(f"line {where}: the JSON is broken ({getattr(error, 'msg', error)}); mend it") from None
            more = file.read(max(_CHUNK, len(text) - at))
            text, at, ended = text[at:] + more, 0, not more
            continue
        yield line + text.count("\n", at, start), value
        line, at = line + text.count("\n", at, end), end


def _unwrapped(value: Any) -> list[Any]:
    """An API's reply may hold the records under one name, such as `data`."""
    if isinstance(value, dict) and len(value) <= 4 and not value.keys() & {"id", "action", "context"}:
        lists = [each for each in value.values() if isinstance(each, list) and each and isinstance(each[0], dict)]
        return lists[0] if len(lists) == 1 else [value]
    return [value]


def _cells(record: Any) -> dict[str, Any] | Refused:
    try:
        if isinstance(record, dict):
            return flatten(record)
    except RecursionError:
        return Refused("too_large", "the JSON is nested too deeply")
    return record if isinstance(record, Refused) else Refused("malformed", f"expected an object, got {record!r:.60}")
