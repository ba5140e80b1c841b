"""All that is known of one episode, and what follows from it."""

from operator import attrgetter

import msgspec

from gesa.decoding.decode import Event, EventKind, read_action, read_format_3_action, read_outcome, with_scope_as_extra
from gesa.join.content import first_difference
from gesa.join.episodes import make_episode, make_header, reward_of
from gesa.join.ownership import scope_key
from gesa.join.rows import IMPLIED_SUCCESS, IMPLIED_TIME, NO_SCOPE, ActionHeader, EpisodeRow, StoredEvent
from gesa.messages.base import encode
from gesa.messages.events import ActionEvent, Episode, Outcome
from gesa.messages.replies import EpisodeStatus
from gesa.messages.times import to_micros

_SEQUENCE = attrgetter("sequence")


class EpisodeEvents(msgspec.Struct, gc=False):
    """The halves of one id in one scope. The first one added for a revision stands."""

    action: StoredEvent | None = None  # these two are the highest revisions
    outcome: StoredEvent | None = None
    earlier: dict[tuple[str, int], StoredEvent] | None = None  # by kind and revision; few episodes have any
    outrun: tuple[StoredEvent, ...] = ()  # actions that two overlapping workers both stored, and that came second
    erased: bool = False
    scope_key: int = NO_SCOPE

    def add(self, event: StoredEvent) -> StoredEvent:
        """Returns the half that stands for this identity: the one given, if it is new."""
        highest = self.action if event.kind == "action" else self.outcome
        if highest is not None:
            if event.revision == highest.revision:
                return highest
            if self.earlier is None:
                self.earlier = {}
            if event.revision < highest.revision:
                return self.earlier.setdefault((event.kind, event.revision), event)
            self.earlier[highest.kind, highest.revision] = highest
        if event.kind == "action":
            self.action = event
        else:
            self.outcome = event
        return event

    def restore(self, event: StoredEvent) -> None:
        """Adds a stored half. Of two outcomes that both waited for the action, the one that named its scope stands."""
        standing = self.add(event)
        if standing is event:
            return
        if event.kind == "action":
            self.outrun += (event,)
        elif standing.scope_key == NO_SCOPE != event.scope_key:
            if standing is self.outcome:
                self.outcome = event
            elif self.earlier:
                self.earlier[event.kind, event.revision] = event

    def standing(self, event: StoredEvent) -> StoredEvent | None:
        """The half that has this one's kind and revision."""
        highest = self.action if event.kind == "action" else self.outcome
        if highest is None or highest.revision == event.revision:
            return highest
        return self.earlier.get((event.kind, event.revision)) if self.earlier else None

    @property
    def status(self) -> EpisodeStatus:
        if self.action:
            return "complete" if self.outcome else "pending"
        return "orphan" if self.outcome else "unknown"

    def revisions(self, kind: EventKind) -> dict[int, StoredEvent]:
        events = *(self.earlier or {}).values(), self.action, self.outcome
        return {event.revision: event for event in events if event and event.kind == kind}

    def row(self) -> EpisodeRow:
        """The current row of `episodes`. There must be an action."""
        assert self.action
        if self.outcome is None:
            return _pending_row(self.action)
        row = _complete_row(self.action, self.outcome)
        if self.earlier:
            first_action = min(self.revisions("action").values(), key=_SEQUENCE)
            first_outcome = min(self.revisions("outcome").values(), key=_SEQUENCE)
            row.sequence = max(first_action.sequence, first_outcome.sequence)
            row.first_reward = reward_of(read_outcome(first_outcome.body))
        return row

    def voids(self) -> list[EpisodeRow]:
        """Rows for the positions that other revisions of the action name."""
        assert self.action
        here = position_of(self.action)
        others = ((position_of(other), other) for other in (*self.revisions("action").values(), *self.outrun))
        return [
            EpisodeRow(*position, other.id, other.revision, "void") for position, other in others if position != here
        ]


def conflict(standing: StoredEvent, new: StoredEvent) -> str | None:
    """Why the new half is no duplicate of the standing one, or None if it is."""
    if standing.body == new.body or not (difference := first_difference(_as_given(standing), _as_given(new))):
        return None
    return (
        f"{difference}, as stored for revision {new.revision} of {new.kind} {new.id}. "
        "Send a correction with a higher revision"
    )


def event_of(event: StoredEvent) -> Event:
    """Decodes it."""
    return _action_of(event) if event.kind == "action" else _outcome_of(event)


def _as_given(event: StoredEvent) -> Event:
    return read_action(event.body) if event.kind == "action" else read_outcome(event.body)


def _action_of(event: StoredEvent) -> ActionEvent:
    """Under format 3, the names that came later were the sender's own fields."""
    return read_action(event.body) if event.scope_key != NO_SCOPE else read_format_3_action(event.body)


def _outcome_of(event: StoredEvent) -> Outcome:
    """A scope that did not decide where it went, as under format 3 or inside an action, is the sender's own field."""
    outcome = read_outcome(event.body)
    if outcome.scope is None or scope_key(outcome.scope) == event.scope_key:
        return outcome
    return with_scope_as_extra(outcome, msgspec.json.decode(event.body))


def header_of(action: StoredEvent) -> ActionHeader:
    """Decoded once, and kept."""
    if action.header is None:
        action.header = make_header(read_action(action.body), action.record_time)
    return action.header


def join(action: StoredEvent, outcome: StoredEvent | None) -> Episode:
    """The episode that these two make."""
    if outcome is None:
        return make_episode(_action_of(action), action.record_time, None, 0)
    return make_episode(_action_of(action), action.record_time, _outcome_of(outcome), outcome.record_time)


def version_of(action: StoredEvent, outcome: StoredEvent) -> int:
    """A hash of all that an episode's body is made from, so that a body cached under it cannot be stale."""
    return (action.digest + action.record_time + (outcome.digest + outcome.record_time) * 0x9E3779B97F4A7C15) % 2**64


def position_of(action: StoredEvent) -> tuple[str, str, int]:
    """Where its row is ordered in `episodes`: scope, domain and time."""
    header = header_of(action)
    return header.scope, header.domain, header.timestamp


def _pending_row(action: StoredEvent) -> EpisodeRow:
    head = header_of(action)
    return EpisodeRow(
        head.scope, head.domain, head.timestamp, action.id, action.revision, "pending", head.type, 0, 0, action.sequence
    )


def _complete_row(action: StoredEvent, outcome: StoredEvent) -> EpisodeRow:
    taken, result = _action_of(action), _outcome_of(outcome)
    episode = make_episode(taken, action.record_time, result, outcome.record_time)
    assert episode.outcome
    return EpisodeRow(
        episode.scope,
        episode.context.domain,
        action.header.timestamp if action.header else to_micros(episode.timestamp),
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
        (taken.timestamp is None) * IMPLIED_TIME + (result.success is None) * IMPLIED_SUCCESS,
    )
