"""All that is known of one outcome that names a subject. Its rows in `events` are of three kinds:

- `subject_outcome`: each revision, as it was given;
- `decision`: numbered from 1, each with the revision that counts and the episode that gets it, or empty for none;
- `erased_outcome`: its tombstone.
"""

from collections.abc import Collection

import msgspec
from xxhash import xxh3_64_intdigest

from gesa.decoding.decode import read_subject_outcome
from gesa.errors import Refused
from gesa.join.episode_events import conflict
from gesa.join.ownership import part_key, subject_key
from gesa.join.rows import StoredEvent
from gesa.join.store import JoinStore
from gesa.join.subjects.notes import OutcomeKey
from gesa.join.subjects.timelines import Claim
from gesa.messages.events import fold
from gesa.messages.times import to_micros


class Attribution(msgspec.Struct, gc=False):
    """Of two rows with one identity, the earliest stored stands."""

    slot: int
    part: int
    revisions: dict[int, StoredEvent] = {}
    decisions: dict[int, bytes] = {}
    erased: bool = False
    scope_key: int = 0
    lots: dict[str, tuple[int, StoredEvent | None]] | None = None  # what `credits` last gave

    def restore(self, event: StoredEvent) -> None:
        self.scope_key = event.scope_key
        if event.kind == "subject_outcome":
            self.revisions.setdefault(event.revision, event)
        elif event.kind == "decision":
            self.decisions.setdefault(event.revision, event.body)
        self.erased |= event.kind == "erased_outcome"

    def admit(self, event: StoredEvent) -> bool:
        """Whether it is new. Raises Refused."""
        standing = self.revisions.setdefault(event.revision, event)
        if standing is not event and (reason := conflict(standing, event)):
            raise Refused("conflict", reason)
        self.scope_key = event.scope_key
        return standing is event

    def claim(self) -> Claim:
        """The lowest revision gives the time. Higher ones may correct the subject and the type."""
        time = type = None
        for number in sorted(self.revisions):
            outcome = read_subject_outcome((event := self.revisions[number]).body)
            if time is None:
                time = event.record_time if outcome.observed_at is None else to_micros(outcome.observed_at)
            type = outcome.action_type or type
        domain = fold(outcome.domain)
        subject = subject_key(outcome.scope, domain, outcome.subject)
        return Claim(subject, time or 0, part_key(type), self.slot, self.part, domain, self.scope_key)

    def decide(self, episode_id: str | None, now: int, *, is_forced: bool) -> StoredEvent | None:
        """The row to store, unless the last decision says the same."""
        body = b"" if episode_id is None else b"%d %b" % (max(self.revisions), episode_id.encode())
        number = max(self.decisions, default=0) + 1
        if body == self.decisions.get(number - 1) and not is_forced:
            return None
        self.decisions[number], self.lots = body, None
        digest = xxh3_64_intdigest(body)
        return StoredEvent(self.slot, "", "decision", number, digest, now, 0, body, None, self.scope_key, self.part)

    def credits(self) -> dict[str, tuple[int, StoredEvent | None]]:
        """For each episode that was ever chosen: the last decision that changed its lot, and the revision it has."""
        if self.lots is not None:
            return self.lots
        credits = self.lots = {}
        holder, before = "", b""
        for number, body in sorted(self.decisions.items()):
            if body != before:
                if holder:
                    credits[holder] = number, None
                revision, _, holder = body.decode().partition(" ")
                if holder:
                    credits[holder] = number, self.revisions.get(int(revision))
                before = body
        return credits

    def tombstone(self, now: int) -> StoredEvent:
        return StoredEvent(self.slot, "", "erased_outcome", 0, 0, now, now, b"", None, self.scope_key, self.part)


def read_attributions(cold: JoinStore, keys: Collection[OutcomeKey]) -> dict[OutcomeKey, Attribution]:
    """One that is not stored has no revisions. Raises ResultTooLarge."""
    found = {key: Attribution(*key) for key in keys}
    for event in cold.find({slot for slot, _ in found}) if found else ():
        if event.kind != "credit" and (attribution := found.get((event.slot, event.part))):
            attribution.restore(event)
    return found
