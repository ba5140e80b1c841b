"""Reads JSON Lines as people save them."""

import codecs
import gzip
import io
import select
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import msgspec

from gesa.errors import GesaError

Line = tuple[int, bytes]  # its number, from 1

_BATCH_BYTES = 4_000_000
_DOCUMENT_BYTES = 256_000_000
_GZIP_MAGIC = b"\x1f\x8b"


def read_batches(name: str, size: int) -> Iterator[list[Line]]:
    """The lines that are not blank. From a pipe, a batch ends early rather than wait for more."""
    batch: list[Line] = []
    nbytes = 0
    try:
        with ExitStack() as files:
            source = sys.stdin.buffer if name == "-" else files.enter_context(Path(name).open("rb"))
            for number, line in _numbered(_decoded(_unzipped(source))):
                if line:
                    batch.append((number, line))
                    nbytes += len(line)
                idle = name == "-" and not select.select([source], [], [], 0)[0]
                if batch and (len(batch) == size or nbytes > _BATCH_BYTES or idle):
                    yield batch
                    batch, nbytes = [], 0
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        if batch:
            yield batch
        raise GesaError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None
    if batch:
        yield batch


def _unzipped(source: Any) -> Any:
    return gzip.GzipFile(fileobj=source) if source.peek(2)[:2] == _GZIP_MAGIC else source


def _decoded(source: Any) -> IO[bytes]:
    """Windows PowerShell writes UTF-16."""
    if source.peek(2)[:2] not in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return source  # type: ignore[no-any-return]
    return io.BytesIO(source.read().decode("utf-16").encode())


def _numbered(source: IO[bytes]) -> Iterator[Line]:
    """A file that is one indented JSON document counts as one line."""
    first = source.readline().removeprefix(codecs.BOM_UTF8)
    if first.strip() == b"{" or (first.lstrip().startswith(b"[") and not first.rstrip().endswith(b"]")):
        document = first + source.read(_DOCUMENT_BYTES) + source.readline()
        try:
            msgspec.json.decode(document, type=msgspec.Raw)
        except (ValueError, RecursionError):
            lines = document.removesuffix(b"\n").split(b"\n")
        else:
            lines = [document]
    else:
        lines = [first]
    yield from enumerate(map(bytes.strip, lines), 1)
    yield from enumerate(map(bytes.strip, source), len(lines) + 1)
