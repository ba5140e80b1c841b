"""The rule: which action an outcome is credited to."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from operator import itemgetter

import msgspec

ANY_TYPE = 0
Position = tuple[int, str]  # timestamp and episode id; the greater wins
Span = tuple[int, int]  # first and last time
_TIME = itemgetter(0)


class SubjectAction(msgspec.Struct, gc=False, array_like=True):
    """A row of `subject_actions`. The subject and the type are hashes."""

    subject: int
    timestamp: int
    id: str
    action_type: int
    scope_key: int = 0
    rank: int = 0  # twice the revision, and 1 more once a correction has moved the action elsewhere

    @property
    def has_moved(self) -> bool:
        return self.rank % 2 == 1


class Claim(msgspec.Struct, frozen=True, gc=False, array_like=True):
    """A row of `subject_outcomes`: where an outcome looks for its action. Those that it has left stay."""

    subject: int
    time: int
    action_type: int
    slot: int
    part: int
    domain: str
    scope_key: int = 0


class Timelines:
    """Some subjects' actions, in order."""

    def __init__(self, actions: Iterable[SubjectAction]) -> None:
        self._lines = defaultdict[tuple[int, int], list[Position]](list)
        for action in actions:
            position = action.timestamp, action.id
            self._lines[action.subject, ANY_TYPE].append(position)
            self._lines[action.subject, action.action_type].append(position)
        for line in self._lines.values():
            line.sort()

    def latest(self, claim: Claim, window: int) -> Position | None:
        line = self._lines.get((claim.subject, claim.action_type), ())
        at = bisect_right(line, claim.time, key=_TIME)
        return line[at - 1] if at and line[at - 1][0] >= claim.time - window else None


def spans_of(times: Iterable[tuple[int, int]]) -> dict[int, Span]:
    """From pairs of a subject and a time."""
    spans: dict[int, Span] = {}
    for subject, time in times:
        span = spans.get(subject)
        spans[subject] = (min(span[0], time), max(span[1], time)) if span else (time, time)
    return spans
