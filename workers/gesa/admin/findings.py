"""What a check of `gesa doctor` says."""

from typing import Literal, NamedTuple

Level = Literal["ok", "warn", "FAIL"]


class Finding(NamedTuple):
    """One line of `gesa doctor`."""

    level: Level
    text: str
