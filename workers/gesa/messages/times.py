"""Times are stored as microseconds since 1970, UTC."""

import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import msgspec

SECOND = 1_000_000
DAY = 86_400 * SECOND

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_LEAP_SECOND = re.compile(r"(?<=\d\d:\d\d):60")
_EPOCH_TEXT = re.compile(
    r"([+-]?(?:\d{1,25}\.?\d{0,25}|\.\d+)(?:[eE][+-]?\d\d?)?)|/Date\((-?\d{1,15})(?:[+-]\d{4})?\)/"
)
_GO_SUFFIX = re.compile(r" ([+-]\d{4}) [\w+-]+(?: m=\S+)?$")
_MONTH = re.compile(r"\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)", re.IGNORECASE)
_SECONDS = {"seconds", "_seconds", "epochSecond", "secs_since_epoch"}
_NANOS = {"nanos", "nano", "nanoseconds", "_nanoseconds", "nanos_since_epoch"}


def now() -> int:
    """By the wall clock."""
    return time.time_ns() // 1000


def to_micros(moment: datetime) -> int:
    """The moment must have a zone."""
    since = moment - _EPOCH
    return (since.days * 86_400 + since.seconds) * SECOND + since.microseconds  # dividing it is slower


def from_micros(micros: int) -> datetime:
    """In UTC."""
    return _EPOCH + _MICROSECOND * micros


LATEST = to_micros(datetime.max.replace(tzinfo=UTC))


def parse_time(value: Any) -> datetime:
    """Read RFC 3339, an epoch, or what common serialisers write instead. Raises ValueError or OverflowError."""
    if isinstance(value, str):
        text = value.strip()
        if found := _EPOCH_TEXT.fullmatch(text):
            return _from_epoch(Decimal(found[1])) if found[1] else from_micros(int(found[2]) * 1000)
        moment = _from_text(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    match value:
        case int() | float() if type(value) is not bool and value == value:
            return _from_epoch(Decimal(str(value)))
        case [int(), int(), int(), *clock] if len(clock) <= 4 and all(type(part) is int for part in clock):  # Jackson
            return datetime(*value[:6], *[nanos // 1000 for nanos in value[6:]], tzinfo=UTC)  # type: ignore[misc]
        case {"$date": {"$numberLong": int() | str() as millis}} | {"$date": int(millis)}:  # MongoDB
            return from_micros(int(millis) * 1000)
        case {"$date": str(text)}:
            return parse_time(text)
        case dict() if is_time_object(value) and "$date" not in value:
            seconds = sum(int(str(part)) for name, part in value.items() if name in _SECONDS)
            nanos = sum(int(str(part)) for name, part in value.items() if name in _NANOS)
            return from_micros(seconds * SECOND + nanos // 1000)
    raise ValueError(value)


def is_time_object(value: Mapping[str, Any]) -> bool:
    """As MongoDB, protobuf, Firestore, Java's Instant and Rust's SystemTime write one."""
    return len(rest := value.keys() - _NANOS) == 1 and rest <= {"$date", *_SECONDS}


def parse_written_out(text: str) -> datetime:
    """A date with the month's name, and other forms that dateutil knows. An unknown zone is an error."""
    from dateutil import parser

    text = re.sub(r"(?:UTC|GMT)(?=[+-])| \(.*\)$", "", text)  # dateutil would read GMT+2 as POSIX does, backwards
    one, other = (
        parser.parse(text, default=datetime(year, year % 10, year % 10), tzinfos=_zone) for year in (2001, 2003)
    )
    if one != other:
        raise ValueError(f"{text} lacks a day, a month or a year")
    return parse_time(one.isoformat())


def _zone(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError(f"{name} is not the name of one time zone")
    return offset


def _from_epoch(number: Decimal) -> datetime:
    if abs(number) < 1e11:  # the year 5138 in seconds, 1973 in milliseconds
        return from_micros(round(float(number) * SECOND))
    if number * 1000 < LATEST:
        return from_micros(round(float(number) * 1000))
    if 1e16 < number < 7e17:  # .NET's and Windows' ticks, which have other epochs
        raise ValueError(number)
    return from_micros(round(number if number <= 1e16 else number / 1000))


def _from_text(text: str) -> datetime:
    if _MONTH.search(text[:20]):
        return parse_written_out(text[:100])
    text, _, zone = text.removesuffix("]").partition("[")  # Java's ZonedDateTime
    text = _LEAP_SECOND.sub(":59", _GO_SUFFIX.sub(r"\1", text).upper().removesuffix(" UTC"))
    try:
        moment = msgspec.convert(text, datetime)  # rounds nanoseconds as the strict decoder does
    except msgspec.ValidationError:
        moment = datetime.fromisoformat(text)
    if zone and not moment.tzinfo:
        raise ValueError(f"{text} lacks an offset")
    return moment
