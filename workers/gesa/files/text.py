"""Opens a text file as people save them: gzipped or not, and in whatever encoding."""

import codecs
import gzip
import io
from pathlib import Path
from typing import IO, cast

from gesa.errors import GesaError

_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
FALLBACK_ENCODING = "cp1252"


def open_bytes(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if zipped else path.open("rb")


def open_text(path: Path, encoding: str) -> IO[str]:
    return io.TextIOWrapper(open_bytes(path), "utf-8-sig" if encoding == "utf-8" else encoding, newline="")


def find_encoding(path: Path, given: str | None) -> str:
    if given:
        try:
            return codecs.lookup(given).name
        except LookupError:
            raise GesaError(f"--encoding is {given!r}; expected a name such as utf-8, cp1252 or shift_jis") from None
    with open_bytes(path) as file:
        chunk = file.read(1 << 20)
        if marked := next((name for mark, name in _MARKS if chunk.startswith(mark)), None):
            return marked
        if chunk[:200].count(0) > len(chunk[:200]) / 4:
            return "utf-16-be" if chunk[:200:2].count(0) > chunk[1:200:2].count(0) else "utf-16-le"
        decoder, seen_utf8 = codecs.getincrementaldecoder("utf-8")(), False
        try:
            while chunk:
                seen_utf8 |= not decoder.decode(chunk).isascii()
                chunk = file.read(1 << 20)
            decoder.decode(b"", final=True)
        except UnicodeDecodeError as error:
            if seen_utf8 or not error.object[: error.start].isascii():
                raise GesaError(f"{path} mixes UTF-8 with other bytes; save it again, or set --encoding") from None
            return FALLBACK_ENCODING
    return "utf-8"
