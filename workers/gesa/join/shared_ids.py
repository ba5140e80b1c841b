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
from gesa.errors import Refused
from gesa.join.episode_events import Dossier, conflict, heading_of
from gesa.join.ownership import overflow_slot, scope_key
from gesa.join.rows import NO_SCOPE, Half

_OF_THE_FIRST_SCOPE = 1


class Address(NamedTuple):
    """Of an episode. Without a scope, it is that of the first scope's."""

    slot: int  # the id's home slot
    id: str
    scope_key: int


class Namesakes(msgspec.Struct, gc=False):
    first: Dossier = msgspec.field(default_factory=Dossier)  # it has no scope until one has stored an action
    others: dict[int, Dossier] | None = None  # by scope key; few ids have any
    guests: tuple[int, ...] = ()  # the others that have rows in the home slot, from before there was a first
    shared: bool = False
    erased_digests: Collection[int] = ()

    def of(self, key: int) -> Dossier:
        """A new, empty one if the scope has nothing."""
        first = self.first
        if key in (first.scope_key, NO_SCOPE) or (first.erased and first.scope_key == NO_SCOPE):
            return first
        return (self.others and self.others.get(key)) or Dossier(scope_key=key)

    def overflows(self, key: int) -> bool:
        """Whether the scope may have rows outside the home slot."""
        if self.first.scope_key != key and (self.first.scope_key != NO_SCOPE or self.shared):
            return True
        return any(guest != key for guest in self.guests)

    def restore(self, half: Half, *, at_home: bool = True) -> None:
        """Takes the stored rows, earliest first."""
        first, key = self.first, half.scope_key
        if half.kind == "shared":
            self.shared = True
            return
        if key == NO_SCOPE:
            dossier = first
            if half.kind == "erased":
                first.scope_key = NO_SCOPE
            elif half.kind == "action" and not first.erased and half.revision > _revision(first.action):
                first.scope_key = scope_key(heading_of(half).scope)  # under format 3, a correction could change it
        elif key == first.scope_key:
            dossier = first
        elif at_home and (half.kind == "action" or (half.kind == "erased" and half.revision == _OF_THE_FIRST_SCOPE)):
            dossier = self._claim(key)
        else:
            dossier = self._register(self.of(key), at_home=at_home)
        if half.kind == "erased":
            _empty(dossier)
            self.erased_digests = {*self.erased_digests, *array("Q", half.body)} if half.body else self.erased_digests
        elif not dossier.erased:
            dossier.restore(half)

    def admit(self, half: Half, carried: Half | None, new: list[Half]) -> Dossier:
        """Files an event and the outcome that it carries, and appends the rows that this takes to `new`.

        Returns the episode's dossier, which may be erased. Raises Refused, and has then changed nothing.
        """
        first, key = self.first, half.scope_key
        if half.digest in self.erased_digests:
            return first
        if key == NO_SCOPE and self.shared:
            return self._as_repeat(half)
        if key not in (first.scope_key, NO_SCOPE) and (first.action or first.outcome) and self._repeats(half, carried):
            return first
        dossier = self.of(key)
        if dossier.erased:
            return dossier
        claims = half.kind == "action" and first.scope_key == NO_SCOPE
        fresh = [half] if _is_new(half, dossier.standing(half)) else []
        if carried and _is_new(carried, dossier.standing(carried) or (first.standing(carried) if claims else None)):
            fresh.append(carried)
        if claims:
            dossier = self._claim(key)
        elif dossier is not first and fresh:
            home, at_home = half.slot, half.kind == "outcome" and (key in self.guests or not self.overflows(key))
            self._register(dossier, at_home=at_home)
            for each in fresh:
                each.slot = home if at_home else overflow_slot(home, key)
            if half.kind == "action" and not self.shared:
                self.shared = True
                new.append(Half(home, half.id, "shared", 0, 0, half.record_time, 0, b""))
        for each in fresh:
            new.append(dossier.add(each))
        return dossier

    def tombstone(self, address: Address, now: int, *, with_unscoped_orphans: bool) -> Half:
        home, id, key = address
        first = self.first
        is_waited_for = with_unscoped_orphans and first.scope_key == NO_SCOPE and first.outcome
        if key != NO_SCOPE and (key == first.scope_key or is_waited_for):
            halves = *first.revisions("action").values(), *first.revisions("outcome").values()
            digests = array("Q", [half.digest for half in halves if half.scope_key == NO_SCOPE]).tobytes()
            return Half(home, id, "erased", _OF_THE_FIRST_SCOPE, 0, now, now, digests, None, key)
        at_home = key == NO_SCOPE or key in self.guests or not self.overflows(key)
        return Half(home if at_home else overflow_slot(home, key), id, "erased", 0, 0, now, now, b"", None, key)

    def _claim(self, key: int) -> Dossier:
        """The dossier for an action in the home slot. The first gets the outcomes that were waiting for any scope."""
        first = self.first
        if first.scope_key != NO_SCOPE or first.erased:  # only overlapping workers bring a second here
            self.shared = True
            return self._register(self.of(key), at_home=True)
        first.scope_key = key
        if self.others and (own := self.others.pop(key, None)):
            for half in own.revisions("outcome").values():
                first.restore(half)
            if own.erased:
                _empty(first)
        return first

    def _register(self, dossier: Dossier, *, at_home: bool) -> Dossier:
        if dossier is not self.first:
            self.others = self.others or {}
            self.others[dossier.scope_key] = dossier
            if at_home and dossier.scope_key not in self.guests:
                self.guests += (dossier.scope_key,)
        return dossier

    def _as_repeat(self, outcome: Half) -> Dossier:
        """Of a shared id, an outcome without a scope is taken only as the duplicate of one that came in time."""
        standing = self.first.standing(outcome)
        if standing is None or standing.scope_key != NO_SCOPE or conflict(standing, outcome):
            raise Refused("conflict", f"scope is missing; expected it, as several scopes have used the id {outcome.id}")
        return self.first

    def _repeats(self, half: Half, carried: Half | None) -> bool:
        """Whether format 3 stored this event of one scope in the episode of another. Raises Refused."""
        if half.kind == "outcome":
            standing = self.first.standing(half)
            if standing is None or standing.scope_key != NO_SCOPE or self.of(half.scope_key).action:
                return False
            return read_outcome(standing.body).scope == read_outcome(half.body).scope and not conflict(standing, half)
        if not self.first.earlier:
            return False
        scope = heading_of(half).scope
        left = {at: each for at, each in self.first.revisions("action").items() if heading_of(each).scope == scope}
        if half.revision > max(left, default=0):
            return False
        pairs = [(left.get(half.revision), half), *([(self.first.standing(carried), carried)] if carried else [])]
        if all(standing and not conflict(standing, each) for standing, each in pairs):
            return True
        # The void rows of those revisions would hide a new episode.
        raise Refused("conflict", f"revision is {half.revision}; expected over {max(left)}, which this id has had")


def look_up(
    find: Callable[[Collection[int]], list[Half]], wanted: Sequence[Address] | Sequence[Half]
) -> defaultdict[str, Namesakes]:
    """By id, with all the rows of the wanted episodes. `find` is called again only for ids that are shared."""
    found = defaultdict[str, Namesakes](Namesakes)
    for half in find({each.slot for each in wanted}):
        found[half.id].restore(half)
    overflow = {
        overflow_slot(each.slot, key)
        for each in (wanted if found else ())
        if (stored := found.get(each.id))
        and (stored.guests or each.scope_key not in (NO_SCOPE, stored.first.scope_key))
        and (key := each.scope_key or stored.first.scope_key)
        and stored.overflows(key)
    }
    for half in find(overflow) if overflow else ():
        found[half.id].restore(half, at_home=False)
    return found


def _is_new(half: Half, standing: Half | None) -> bool:
    if standing and (reason := conflict(standing, half)):
        raise Refused("conflict", reason)
    return standing is None


def _revision(half: Half | None) -> int:
    return half.revision if half else 0


def _empty(dossier: Dossier) -> None:
    dossier.action = dossier.outcome = dossier.earlier = None
    dossier.outrun, dossier.erased = (), True
