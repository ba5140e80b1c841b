"""Times are stored as microseconds since 1970, UTC."""

import re
import time
from datetime import UTC, datetime, timedelta

import msgspec

SECOND = 1_000_000
DAY = 86_400 * SECOND

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_LEAP_SECOND = re.compile(r"(?<=\d\d:\d\d):60")
_FIRST_MILLISECONDS = 1e11  # the year 5138 in seconds, 1973 in milliseconds


def now() -> int:
    return time.time_ns() // 1000


def to_micros(moment: datetime) -> int:
    since = moment - _EPOCH
    return (since.days * 86_400 + since.seconds) * SECOND + since.microseconds  # dividing it is slower


def from_micros(micros: int) -> datetime:
    return _EPOCH + _MICROSECOND * micros


LATEST = to_micros(datetime.max.replace(tzinfo=UTC))


def parse_time(value: str | float) -> datetime:
    """Read RFC 3339, its usual relatives, or epoch seconds or milliseconds. Raises ValueError or OverflowError."""
    try:
        number = float(value)
    except ValueError:
        text = _LEAP_SECOND.sub(":59", str(value).strip().upper().removesuffix(" UTC"))
        try:
            moment = msgspec.convert(text, datetime)  # rounds nanoseconds as the strict decoder does
        except msgspec.ValidationError:
            moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    return from_micros(round(number * (SECOND if abs(number) < _FIRST_MILLISECONDS else 1000)))
