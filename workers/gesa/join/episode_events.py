"""All that is known of one episode, and what follows from it."""

from operator import attrgetter

import msgspec

from gesa.decoding.decode import Event, EventKind, read_action, read_outcome, with_scope_as_extra
from gesa.join.content import first_difference
from gesa.join.episodes import make_episode, make_heading, reward_of
from gesa.join.ownership import scope_key
from gesa.join.rows import NO_SCOPE, Entry, Half, Heading
from gesa.messages.base import encode
from gesa.messages.events import Episode, Outcome
from gesa.messages.replies import EpisodeStatus
from gesa.messages.times import to_micros

_SEQUENCE = attrgetter("sequence")


class Dossier(msgspec.Struct, gc=False):
    """The halves of one id in one scope. The first one added for a revision stands."""

    action: Half | None = None  # these two are the highest revisions
    outcome: Half | None = None
    earlier: dict[tuple[str, int], Half] | None = None  # by kind and revision; few episodes have any
    outrun: tuple[Half, ...] = ()  # actions that two overlapping workers both stored, and that came second
    erased: bool = False
    scope_key: int = NO_SCOPE

    def add(self, half: Half) -> Half:
        """Returns the half that stands for this identity: the one given, if it is new."""
        highest = self.action if half.kind == "action" else self.outcome
        if highest is not None:
            if half.revision == highest.revision:
                return highest
            if self.earlier is None:
                self.earlier = {}
            if half.revision < highest.revision:
                return self.earlier.setdefault((half.kind, half.revision), half)
            self.earlier[highest.kind, highest.revision] = highest
        if half.kind == "action":
            self.action = half
        else:
            self.outcome = half
        return half

    def restore(self, half: Half) -> None:
        """Adds a stored half. Of two outcomes that both waited for the action, the one that named its scope stands."""
        standing = self.add(half)
        if standing is half:
            return
        if half.kind == "action":
            self.outrun += (half,)
        elif standing.scope_key == NO_SCOPE != half.scope_key:
            if standing is self.outcome:
                self.outcome = half
            elif self.earlier:
                self.earlier[half.kind, half.revision] = half

    def standing(self, half: Half) -> Half | None:
        """The half that has this one's kind and revision."""
        highest = self.action if half.kind == "action" else self.outcome
        if highest is None or highest.revision == half.revision:
            return highest
        return self.earlier.get((half.kind, half.revision)) if self.earlier else None

    @property
    def status(self) -> EpisodeStatus:
        if self.action:
            return "complete" if self.outcome else "pending"
        return "orphan" if self.outcome else "unknown"

    def revisions(self, kind: EventKind) -> dict[int, Half]:
        halves = *(self.earlier or {}).values(), self.action, self.outcome
        return {half.revision: half for half in halves if half and half.kind == kind}

    def entry(self) -> Entry:
        """The current row of `episodes`. There must be an action."""
        assert self.action
        if self.outcome is None:
            return _pending_entry(self.action)
        entry = _complete_entry(self.action, self.outcome)
        if self.earlier:
            first_action = min(self.revisions("action").values(), key=_SEQUENCE)
            first_outcome = min(self.revisions("outcome").values(), key=_SEQUENCE)
            entry.sequence = max(first_action.sequence, first_outcome.sequence)
            entry.first_reward = reward_of(read_outcome(first_outcome.body))
        return entry

    def voids(self) -> list[Entry]:
        """Rows for the places that other revisions of the action name."""
        assert self.action
        here = place_of(self.action)
        others = ((place_of(other), other) for other in (*self.revisions("action").values(), *self.outrun))
        return [Entry(*place, other.id, other.revision, "void") for place, other in others if place != here]


def conflict(standing: Half, new: Half) -> str | None:
    """Why the new half is no duplicate of the standing one, or None if it is."""
    if standing.body == new.body or not (difference := first_difference(_as_given(standing), _as_given(new))):
        return None
    return (
        f"{difference}, as stored for revision {new.revision} of {new.kind} {new.id}. "
        "Send a correction with a higher revision"
    )


def event_of(half: Half) -> Event:
    return read_action(half.body) if half.kind == "action" else _outcome_of(half)


def _as_given(half: Half) -> Event:
    return read_action(half.body) if half.kind == "action" else read_outcome(half.body)


def _outcome_of(half: Half) -> Outcome:
    """A scope that did not decide where it went, as under format 3 or inside an action, is the sender's own field."""
    outcome = read_outcome(half.body)
    if outcome.scope is None or scope_key(outcome.scope) == half.scope_key:
        return outcome
    return with_scope_as_extra(outcome, msgspec.json.decode(half.body))


def heading_of(action: Half) -> Heading:
    if action.heading is None:
        action.heading = make_heading(read_action(action.body), action.record_time)
    return action.heading


def join(action: Half, outcome: Half | None) -> Episode:
    if outcome is None:
        return make_episode(read_action(action.body), action.record_time, None, 0)
    return make_episode(read_action(action.body), action.record_time, _outcome_of(outcome), outcome.record_time)


def version_of(action: Half, outcome: Half) -> int:
    """A hash of all that an episode's body is made from, so that a body cached under it cannot be stale."""
    return (action.digest + action.record_time + (outcome.digest + outcome.record_time) * 0x9E3779B97F4A7C15) % 2**64


def place_of(action: Half) -> tuple[str, str, int]:
    heading = heading_of(action)
    return heading.scope, heading.domain, heading.timestamp


def _pending_entry(action: Half) -> Entry:
    head = heading_of(action)
    return Entry(
        head.scope, head.domain, head.timestamp, action.id, action.revision, "pending", head.type, 0, 0, action.sequence
    )


def _complete_entry(action: Half, outcome: Half) -> Entry:
    episode = join(action, outcome)
    assert episode.outcome
    return Entry(
        episode.scope,
        episode.context.domain,
        action.heading.timestamp if action.heading else to_micros(episode.timestamp),
        action.id,
        action.revision,
        "complete",
        episode.action.type,
        outcome.revision,
        version_of(action, outcome),
        action.sequence if action.sequence > outcome.sequence else outcome.sequence,
        episode.outcome.reward,
        to_micros(episode.outcome.observed_at),
        encode(episode),
        episode.outcome.reward,
        episode.outcome.success,
        episode.action.source or "",
    )
