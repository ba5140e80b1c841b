"""Reads JSON Lines, also from a pipe."""

import io
import json
import select
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from gesa.decoding.envelopes import is_one_document
from gesa.errors import GesaError
from gesa.files.text import open_bytes

Line = tuple[int, bytes]  # its number, from 1

_BATCH_BYTES = 4_000_000
_DOCUMENT_LINES = 5_000_000


def read_batches(name: str, size: int, encoding: str | None = None) -> Iterator[list[Line]]:
    """The lines that are not blank. From a pipe, a batch ends early rather than wait for more."""
    batch: list[Line] = []
    nbytes = 0
    try:
        with open_bytes(None if name == "-" else Path(name)) as file:
            # Bytes that are no text stay as they are, for the reject of their line.
            text = io.TextIOWrapper(file, encoding or json.detect_encoding(file.peek(4)), "surrogateescape", "\n")
            for number, line in _numbered(line.encode(errors="surrogateescape") for line in text):
                if line:
                    batch.append((number, line))
                    nbytes += len(line)
                idle = name == "-" and not select.select([sys.stdin], [], [], 0)[0]
                if batch and (len(batch) == size or nbytes > _BATCH_BYTES or idle):
                    yield batch
                    batch, nbytes = [], 0
    except Exception as error:  # the decompressors share no base for theirs
        if batch:
            yield batch
        raise GesaError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None
    if batch:
        yield batch


def _numbered(source: Iterator[bytes]) -> Iterator[Line]:
    """A file that is one indented JSON document counts as one line."""
    lines = [first := next(source, b"")]
    if first.strip() == b"{" or (first.lstrip().startswith(b"[") and not first.rstrip().endswith(b"]")):
        lines += islice(source, _DOCUMENT_LINES)
        if is_one_document(document := b"".join(lines)):
            lines = [document]
    yield from enumerate(map(bytes.strip, lines), 1)
    yield from enumerate(map(bytes.strip, source), len(lines) + 1)
