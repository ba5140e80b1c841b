"""The episodes that share an id, one for each scope, and which of them an event is for.

The first scope to store an action holds the id's home slot. The rows that name no scope are there too, and are its
own. Other scopes' rows go to overflow slots, so a lookup reads two slots at most, however many scopes use the id.
Two kinds of row are marks:

- `shared` says that a second scope has stored an action.
- `erased` is a tombstone. With revision 1 it is the first scope's, and its body lists the digests of the erased rows
  that named no scope. With no scope of its own, it spends the id in every scope.
"""

from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import msgspec

from gesa.decoding.decode import read_outcome
from gesa.decoding.limits import Limits, check_size
from gesa.errors import Refused
from gesa.join.episode_events import EpisodeEvents, conflict, header_of
from gesa.join.ownership import overflow_slot, part_key, scope_key
from gesa.join.rows import NO_SCOPE, StoredEvent
from gesa.join.subjects.notes import Credit

_OF_THE_FIRST_SCOPE = 1
_LARGEST_PARTS = 8  # all of an episode's parts may be as large as this many events
_OF_NO_EPISODE = {"subject_outcome", "decision", "erased_outcome"}


class Address(NamedTuple):
    """Of an episode. Without a scope, it is that of the first scope's."""

    slot: int  # the id's home slot
    id: str
    scope_key: int


class SharedId(msgspec.Struct, gc=False):
    """All the scopes' events under one id."""

    first: EpisodeEvents = msgspec.field(
        default_factory=EpisodeEvents
    )  # it has no scope until one has stored an action
    others: dict[int, EpisodeEvents] | None = None  # by scope key; few ids have any
    guests: tuple[int, ...] = ()  # the others that have rows in the home slot, from before there was a first
    shared: bool = False
    erased_digests: Collection[int] = ()

    def of(self, key: int) -> EpisodeEvents:
        """A new, empty one if the scope has nothing."""
        first = self.first
        if key in (first.scope_key, NO_SCOPE) or (first.erased and first.scope_key == NO_SCOPE):
            return first
        return (self.others and self.others.get(key)) or EpisodeEvents(scope_key=key)

    def overflows(self, key: int) -> bool:
        """Whether the scope may have rows outside the home slot."""
        if self.first.scope_key != key and (self.first.scope_key != NO_SCOPE or self.shared):
            return True
        return any(guest != key for guest in self.guests)

    def restore(self, event: StoredEvent, *, at_home: bool = True) -> None:
        """Takes the stored rows, earliest first."""
        first, key = self.first, event.scope_key
        if event.kind == "shared":
            self.shared = True
            return
        if event.part and event.kind in _OF_NO_EPISODE:
            return
        if key == NO_SCOPE:
            episode = first
            if event.kind == "erased":
                first.scope_key = NO_SCOPE
            elif event.kind == "action" and not first.erased and event.revision > _revision(first.action):
                first.scope_key = scope_key(header_of(event).scope)  # under format 3, a correction could change it
        elif key == first.scope_key:
            episode = first
        elif at_home and (event.kind == "action" or (event.kind == "erased" and event.revision == _OF_THE_FIRST_SCOPE)):
            episode = self._claim(key)
        else:
            episode = self._register(self.of(key), at_home=at_home)
        if event.kind == "erased":
            _empty(episode)
            self.erased_digests = {*self.erased_digests, *array("Q", event.body)} if event.body else self.erased_digests
        elif not episode.erased:
            episode.restore(event)

    def admit(
        self, event: StoredEvent, carried: Sequence[StoredEvent], new: list[StoredEvent], limits: Limits
    ) -> EpisodeEvents:
        """Files an event and the outcomes that it carries, and appends the rows that this takes to `new`.

        Returns the episode's events, which may be erased. Raises Refused, and has then changed nothing.
        """
        first, key = self.first, event.scope_key
        if event.digest in self.erased_digests:
            return first
        if (event.part or carried) and (first.outcome or self.others):
            self._keep_unnamed([event, *carried])
        if key == NO_SCOPE and self.shared:
            return self._as_repeat(event)
        if key not in (first.scope_key, NO_SCOPE) and (first.action or first.outcome) and self._repeats(event, carried):
            return first
        episode = self.of(key)
        if episode.erased:
            return episode
        claims = event.kind == "action" and first.scope_key == NO_SCOPE
        fresh = [event] if _is_new(event, episode.standing(event)) else []
        for each in carried:
            if _is_new(each, episode.standing(each) or (first.standing(each) if claims else None)):
                fresh.append(each)
        if event.part or carried:
            _check_room(episode, fresh, limits)
        if claims:
            episode = self._claim(key)
        elif episode is not first and fresh:
            home, at_home = event.slot, event.kind == "outcome" and (key in self.guests or not self.overflows(key))
            self._register(episode, at_home=at_home)
            for each in fresh:
                each.slot = home if at_home else overflow_slot(home, key)
            if event.kind == "action" and not self.shared:
                self.shared = True
                new.append(StoredEvent(home, event.id, "shared", 0, 0, event.record_time, 0, b""))
        for each in fresh:
            new.append(episode.add(each))
        return episode

    def spend(self, action: StoredEvent, now: int) -> StoredEvent:
        """The tombstone for an id that has no rows yet."""
        key = action.scope_key
        self.restore(
            mark := StoredEvent(action.slot, action.id, "erased", _OF_THE_FIRST_SCOPE, 0, now, 0, b"", None, key)
        )
        return mark

    def tombstone(self, address: Address, now: int, *, with_unscoped_orphans: bool) -> StoredEvent:
        home, id, key = address
        first = self.first
        is_waited_for = with_unscoped_orphans and first.scope_key == NO_SCOPE and first.status == "orphan"
        if key != NO_SCOPE and (key == first.scope_key or is_waited_for):
            events = *first.revisions("action").values(), *first.outcomes()
            digests = array("Q", [event.digest for event in events if event.scope_key == NO_SCOPE]).tobytes()
            return StoredEvent(home, id, "erased", _OF_THE_FIRST_SCOPE, 0, now, now, digests, None, key)
        at_home = key == NO_SCOPE or key in self.guests or not self.overflows(key)
        return StoredEvent(home if at_home else overflow_slot(home, key), id, "erased", 0, 0, now, now, b"", None, key)

    def _claim(self, key: int) -> EpisodeEvents:
        """The episode for an action in the home slot. The first gets the outcomes that were waiting for any scope."""
        first = self.first
        if first.scope_key != NO_SCOPE or first.erased:  # only overlapping workers bring a second here
            self.shared = True
            return self._register(self.of(key), at_home=True)
        first.scope_key = key
        if self.others and (own := self.others.pop(key, None)):
            for event in own.outcomes():
                first.restore(event)
            if own.erased:
                _empty(first)
        return first

    def _register(self, episode: EpisodeEvents, *, at_home: bool) -> EpisodeEvents:
        if episode is not self.first:
            self.others = self.others or {}
            self.others[episode.scope_key] = episode
            if at_home and episode.scope_key not in self.guests:
                self.guests += (episode.scope_key,)
        return episode

    def _keep_unnamed(self, events: Sequence[StoredEvent]) -> None:
        """Before format 10, `part` was the sender's own field. Where it was stored so, it goes on meaning that."""
        for event in events:
            waiting = self.first.outcome if self.first.scope_key == NO_SCOPE else None
            stored = self.of(event.scope_key).outcome or waiting
            if stored and b'"part"' in stored.body and part_key(read_outcome(stored.body).part) == event.part:
                event.part = 0

    def _as_repeat(self, outcome: StoredEvent) -> EpisodeEvents:
        """Of a shared id, an outcome without a scope is taken only as the duplicate of one that came in time."""
        standing = self.first.standing(outcome)
        if standing is None or standing.scope_key != NO_SCOPE or conflict(standing, outcome):
            raise Refused("conflict", f"scope is missing; expected it, as several scopes have used the id {outcome.id}")
        return self.first

    def _repeats(self, event: StoredEvent, carried: Sequence[StoredEvent]) -> bool:
        """Whether format 3 stored this event of one scope in the episode of another. Raises Refused."""
        if event.kind == "outcome":
            standing = self.first.standing(event)
            if standing is None or standing.scope_key != NO_SCOPE or self.of(event.scope_key).action:
                return False
            return read_outcome(standing.body).scope == read_outcome(event.body).scope and not conflict(standing, event)
        if not self.first.earlier:
            return False
        scope = header_of(event).scope
        left = {at: each for at, each in self.first.revisions("action").items() if header_of(each).scope == scope}
        if event.revision > max(left, default=0):
            return False
        pairs = [(left.get(event.revision), event), *((self.first.standing(each), each) for each in carried)]
        if all(standing and not conflict(standing, each) for standing, each in pairs):
            return True
        # The void rows of those revisions would hide a new episode.
        raise Refused("conflict", f"revision is {event.revision}; expected over {max(left)}, which this id has had")


def look_up(
    find: Callable[[Collection[int]], list[StoredEvent]],
    wanted: Sequence[Address] | Sequence[StoredEvent] | Sequence[Credit],
) -> defaultdict[str, SharedId]:
    """By id, with all the rows of the wanted episodes. `find` is called again only for ids that are shared."""
    found = defaultdict[str, SharedId](SharedId)
    for event in find({each.slot for each in wanted}):
        found[event.id].restore(event)
    overflow = {
        overflow_slot(each.slot, key)
        for each in (wanted if found else ())
        if (stored := found.get(each.id))
        and (stored.guests or each.scope_key not in (NO_SCOPE, stored.first.scope_key))
        and (key := each.scope_key or stored.first.scope_key)
        and stored.overflows(key)
    }
    for event in find(overflow) if overflow else ():
        found[event.id].restore(event, at_home=False)
    return found


def _is_new(event: StoredEvent, standing: StoredEvent | None) -> bool:
    if standing and (reason := conflict(standing, event)):
        raise Refused("conflict", reason)
    return standing is None


def _check_room(episode: EpisodeEvents, fresh: Sequence[StoredEvent], limits: Limits) -> None:
    parts = episode.parts
    if added := [each for each in fresh if each.part and not (parts and ("outcome", each.part) in parts.highest)]:
        check_size("the episode", len(added) + (parts.named if parts else 0), limits.parts, "parts")
        nbytes = sum(len(each.body) for each in added) + (parts.nbytes if parts else 0)
        check_size("the episode", nbytes, _LARGEST_PARTS * limits.event_bytes, "bytes of parts")


def _revision(event: StoredEvent | None) -> int:
    return event.revision if event else 0


def _empty(episode: EpisodeEvents) -> None:
    episode.action = episode.outcome = episode.earlier = episode.parts = None
    episode.outrun, episode.erased = (), True
