"""What a check of `gesa doctor` says."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    level: Literal["ok", "warn", "FAIL"]
    text: str
