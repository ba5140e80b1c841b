"""An outcome that comes in parts. Three kinds of row in `events` make them, beside the outcome that has no name:

- an `outcome` that names its part;
- a `credit`, which is a copy of an outcome that named a subject. Its revision is that of the decision to credit it
  here, and one without a body takes it away again;
- a `combine`, which holds the domain's setting if that is not `sum`, so that an episode follows from its rows alone.
"""

import math
import sys
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest

from gesa.join.episodes import in_utc, reward_of
from gesa.join.rows import StoredEvent
from gesa.messages.events import Outcome, Part, SubjectOutcome

COMBINE_PART = 1
_SPREAD = 0x9E3779B97F4A7C15
_DETAILS = "drift_after", "gap_change", "time_to_resolve", "notes", "extra"


class Parts(msgspec.Struct, gc=False):
    """Those rows of one episode. The first one added for an identity stands."""

    rows: dict[tuple[str, int, int], StoredEvent] = {}  # by kind, part and revision
    highest: dict[tuple[str, int], StoredEvent] = {}
    revision: int = 0  # rises with every change, whatever their order
    digest: int = 0
    named: int = 0
    credited: int = 0
    has_credits: bool = False  # or has had
    nbytes: int = 0

    def add(self, event: StoredEvent) -> StoredEvent:
        """Returns the row that stands."""
        standing = self.rows.setdefault((event.kind, event.part, event.revision), event)
        if standing is not event:
            return standing
        before = self.highest.get((event.kind, event.part))
        gain = event.revision - (before.revision if before else 0)
        # A sender's revisions may be huge, so they are counted. Ours are summed, as a worker may skip some.
        self.revision += 1 if event.kind == "outcome" else max(gain, 0)
        self.digest += _weight(event)
        self.named += event.kind == "outcome" and before is None
        if gain > 0:
            self.highest[event.kind, event.part] = event
            self.nbytes += len(event.body) - (len(before.body) if before else 0)
            if event.kind == "credit":
                self.credited += bool(event.body) - bool(before and before.body)
                self.has_credits = True
        return event

    def overrule(self, standing: StoredEvent, event: StoredEvent) -> None:
        self.rows[event.kind, event.part, event.revision] = event
        self.digest += _weight(event) - _weight(standing)
        if self.highest[event.kind, event.part] is standing:
            self.highest[event.kind, event.part] = event

    @property
    def combine(self) -> tuple[str, int]:
        """The way, and the revision of the row that says so."""
        row = self.highest.get(("combine", COMBINE_PART))
        return (row.body.decode(), row.revision) if row else ("sum", 0)

    def current(self) -> list[StoredEvent]:
        return [row for row in self.highest.values() if row.body and row.kind != "combine"]


def combine_row(action: StoredEvent, scope_key: int, how: str, revision: int) -> StoredEvent:
    """It is filed beside the action."""
    digest = xxh3_64_intdigest(body := how.encode())
    return StoredEvent(action.slot, action.id, "combine", revision, digest, 0, 0, body, None, scope_key, COMBINE_PART)


def make_part(outcome: Outcome | SubjectOutcome, record_time: int) -> Part:
    """With its defaults applied."""
    return Part(
        outcome.id if isinstance(outcome, SubjectOutcome) else outcome.part or "",
        outcome.revision,
        in_utc(outcome.observed_at, record_time),
        None if outcome.reward is None and outcome.success is None else reward_of(outcome),
        outcome.success,
        outcome.metrics,
        outcome.drift_after,
        outcome.gap_change,
        outcome.time_to_resolve,
        outcome.notes,
        outcome.extra,
    )


def combine(episode_id: str, parts: Sequence[Part], how: str, revision: int) -> Outcome:
    """Of parts in time order. Each detail is the unnamed part's, or else the latest that is given."""
    if len(parts) == 1:
        [only] = parts
        figures = only.reward or 0.0, only.drift_after, only.gap_change, only.time_to_resolve, only.notes
        success = None if only.part else only.success
        return Outcome(episode_id, success, *figures, only.observed_at, only.metrics, revision, only.extra)
    rewards = [part.reward for part in parts if part.reward is not None]
    metrics: dict[str, list[float]] = {}
    details: dict[str, Any] = {}
    success = None
    for part in sorted(parts, key=lambda part: not part.part):
        for name, value in (part.metrics or {}).items():
            metrics.setdefault(name, []).append(value)
        details |= {name: value for name in _DETAILS if (value := getattr(part, name)) is not None}
        success = None if part.part else part.success
    return Outcome(
        episode_id,
        success,
        _WAYS[how](rewards) if rewards else 0.0,
        observed_at=parts[-1].observed_at,
        metrics={name: _sum(values) for name, values in metrics.items()} or None,
        revision=revision,
        **details,
    )


def _sum(values: Sequence[float], divisor: int = 1) -> float:
    """The same in any order, and finite."""
    try:
        return math.fsum(values) / divisor
    except OverflowError:
        largest = Fraction(sys.float_info.max)
        return float(max(-largest, min(sum(map(Fraction, values), Fraction()) / divisor, largest)))


def _weight(event: StoredEvent) -> int:
    return (event.digest + event.record_time + event.part + 1) * (2 * event.revision * _SPREAD + 1)


_WAYS: dict[str, Callable[[Sequence[float]], float]] = {
    "sum": _sum,
    "max": max,
    "min": min,
    "mean": lambda values: _sum(values, len(values)),
}
