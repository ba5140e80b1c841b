"""What a check of `gesa doctor` says."""

from typing import Literal, NamedTuple

Level = Literal["ok", "warn", "FAIL"]


class Finding(NamedTuple):
    level: Level
    text: str
