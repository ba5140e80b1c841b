"""Numbers, times and truth values as spreadsheets and people spell them. What cannot be read comes back as None."""

import re
import unicodedata
from datetime import UTC, datetime, timedelta
from typing import Any

from gesa.messages.times import parse_time, parse_written_out

_DECORATION = re.compile(r"[\s'\u2019$€£¥]")
_GROUPED = {
    mark: re.compile(
        rf"[+-]?(?:\d+|[1-9]\d{{0,2}}(?:[{other}]\d{{2,3}})*[{other}]\d{{3}})?(?:[{mark}]\d*)?(?:[eE][+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_LOOKS_LIKE_A_CODE = re.compile(r"0\d+|\+\d{7,}|\d{16,}")
_NUMERIC_DATE = re.compile(r"(?:[^\W\d]+\.?,? )?(\d{1,2})([./-]) ?(\d{1,2})\2 ?(\d{4}|\d{2})(?!\d)[,T ]*(.*)")
_EXCEL_DAYS = (10_000, 100_000)
_EXCEL_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
_TRUE = {"true", "t", "yes", "y", "1", "1.0", "1,0", "success", "succeeded", "passed", "wahr", "ja", "vrai", "oui"}
_FALSE = {"false", "f", "no", "n", "0", "0.0", "0,0", "failure", "failed", "falsch", "nein", "faux", "non"}


def read_number(text: str, decimal: str) -> float | None:
    """With thousands marks, currency signs, percentages and accountants' negatives."""
    text = _DECORATION.sub("", unicodedata.normalize("NFKC", text)).replace("\u2212", "-")
    percent, text = text.endswith("%"), text.removesuffix("%")
    text = re.sub(r"^\((.*)\)$|^(.*)-$", r"-\1\2", text)
    if not text.isascii() or not _GROUPED[decimal].fullmatch(text) or len(text) > 100:
        return None
    text = text.replace("," if decimal == "." else ".", "").replace(",", ".")
    try:
        number = int(text) if text.lstrip("+-").isdigit() else float(text)
    except ValueError:
        return None
    return float(f"{number / 100:.15g}") if percent else number


def is_code(text: str) -> bool:
    """Digits that would be harmed by being read as a number."""
    return bool(_LOOKS_LIKE_A_CODE.fullmatch(text))


def read_truth(text: str) -> bool | None:
    """Also yes and no, in a few languages."""
    text = text.casefold()
    return True if text in _TRUE else False if text in _FALSE else None


def day_and_month(text: str) -> tuple[int, int, str] | None:
    """The first two numbers of a date such as 3/4/2026, and the mark between them."""
    found = _NUMERIC_DATE.fullmatch(text)
    return (int(found[1]), int(found[3]), found[2]) if found else None


def read_time(value: Any, day_first: bool) -> datetime | None:
    """Also Excel's serial days, and dates such as 3/4/2026."""
    try:
        return parse_time(value) if isinstance(value, list | dict) else _time(value, day_first)
    except (ValueError, OverflowError):
        return None


def _time(value: str | float, day_first: bool) -> datetime:
    text = " ".join(str(value).split())
    if re.fullmatch(r"(19|20)\d{6}(\d{6})?", text):
        return parse_time(f"{text[:4]}-{text[4:6]}-{text[6:8]}T{text[8:] or '00'}")
    if re.fullmatch(r"\d+([.,]\d+)?", text):
        number = float(text.replace(",", "."))
        if number < _EXCEL_DAYS[0]:
            raise ValueError(text)
        return (
            _EXCEL_EPOCH + timedelta(seconds=round(number * 86_400))
            if number < _EXCEL_DAYS[1]
            else parse_time(text.replace(",", "."))
        )
    if found := _NUMERIC_DATE.fullmatch(text):
        day, month = (found[1], found[3]) if day_first else (found[3], found[1])
        year = found[4] if len(found[4]) == 4 else ("20" if found[4] < "69" else "19") + found[4]
        text = f"{datetime(int(year), int(month), int(day)):%Y-%m-%d} {found[5]}".strip()
    try:
        return parse_time(text)
    except ValueError:
        return parse_written_out(text)
