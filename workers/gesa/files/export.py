"""Episodes as tables, with the column names that `gesa import` reads."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import IO, Any

import msgspec

from gesa.errors import GesaError
from gesa.files.fields import EXPORTED, FIELDS
from gesa.messages.base import encode
from gesa.messages.times import parse_time

COLUMNS = [field for field in (*FIELDS, *EXPORTED) if field.name not in ("outcome.part", "idPerDomain")]

_FORMULA = re.compile(r"'*(?:[=+\-@\t\r]|\s+[=+\-@])")
_ROWS_AT_ONCE = 10_000


def write_csv(bodies: Iterable[bytes], file: IO[bytes]) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    text = io.TextIOWrapper(file, "utf-8", newline="")
    writer = csv.writer(text)
    writer.writerow(column.name for column in COLUMNS)
    for row in _rows(bodies):
        writer.writerow(
            "'" + cell
            if isinstance(cell, str) and _FORMULA.match(cell)
            else str(cell).lower()
            if isinstance(cell, bool)
            else cell
            for cell in row
        )
    text.detach()


def write_parquet(bodies: Iterable[bytes], file: IO[bytes]) -> None:
    """One column for each field, a batch at a time."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise GesaError("writing Parquet needs pyarrow; install gesa with the extra `files`") from None

    types = {"number": pyarrow.float64(), "truth": pyarrow.bool_(), "time": pyarrow.timestamp("us", "UTC")}
    schema = pyarrow.schema(
        (
            each.name,
            pyarrow.int64()
            if each.path[-1] in ("revision", "slot", "partsOmitted")
            else types.get(each.kind, pyarrow.string()),
        )
        for each in COLUMNS
    )
    rows = _rows(bodies)
    with pyarrow.parquet.ParquetWriter(file, schema) as writer:
        while some := list(islice(rows, _ROWS_AT_ONCE)):
            columns = [
                [cell and parse_time(cell) for cell in cells] if column.kind == "time" else cells
                for column, cells in zip(COLUMNS, zip(*some, strict=True), strict=True)
            ]
            writer.write_batch(pyarrow.record_batch(columns, schema))


def _rows(bodies: Iterable[bytes]) -> Iterator[list[Any]]:
    """Lists and free-form objects become JSON text."""
    for episode in map(msgspec.json.decode, bodies):
        cells = ((episode[path[0]] if len(path) > 1 else episode).get(path[-1]) for path, _ in COLUMNS)
        yield [encode(cell).decode() if isinstance(cell, list | dict) else cell for cell in cells]
