"""Erasure: tombstones first, so that nothing comes back, and then the deletion of all that they mark."""

import logging
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from operator import or_, sub
from typing import NamedTuple

from msgspec.structs import replace

from gesa.admin.erasure_store import ErasureStore
from gesa.admin.erasure_survey import ErasureSurvey, RejectRow
from gesa.conversations.rows import ConversationKey
from gesa.conversations.store import trace_key
from gesa.errors import Refused
from gesa.installation import Installation
from gesa.join.episode_events import version_of
from gesa.join.lookup import EpisodeKey, read_episodes, read_shared_ids
from gesa.join.ownership import scope_key, slots
from gesa.join.rows import NO_SCOPE, StoredEvent
from gesa.join.shared_ids import Address
from gesa.messages import times
from gesa.messages.erasures import Erasure, Target
from gesa.stores.hot import Key
from gesa.stores.tombstones import conversation_digest, mark

log = logging.getLogger(__name__)

OVERLAP_SECONDS = 2  # see overlap.py
_MARKED_AT_ONCE = 20_000


class Extent(NamedTuple):
    """What an erasure would remove."""

    episodes: set[EpisodeKey]
    conversations: set[ConversationKey]
    rejects: set[int]

    @property
    def is_empty(self) -> bool:
        return not any(self)

    @property
    def scope_keys(self) -> set[int]:
        return {key for key, _ in self.episodes} | {scope_key(scope) for scope, _ in self.conversations}

    def union(self, other: "Extent") -> "Extent":
        return Extent._make(map(or_, self, other))


class Eraser:
    """Safe to interrupt: the next erasure, of anything, finishes what this one marked."""

    def __init__(self, installation: Installation) -> None:
        self._cold, self._hot, self._modulus = installation
        self._store = ErasureStore(self._cold.clickhouse)

    def history(self) -> list[Erasure]:
        return self._store.history()

    def survey(self, target: Target) -> Extent:
        """Raises Refused if it is not clear which scope's episode is meant."""
        survey = ErasureSurvey(self._cold.clickhouse, target)
        stitched, rejects = survey.stitched(), set(survey.rejects())
        episodes = survey.episodes() | {(scope_key(scope), id) for scope, _, id in stitched}
        # An episode's turns are links in its conversation's chain, and other links repeat them.
        conversations = {(scope, id) for scope, id, _ in stitched} | set(survey.conversations())
        if target.kind == "episode" and target.scope is None:
            _check_one_scope_each(target, episodes, rejects)
        if target.kind == "episode" and not target.scope:
            key, found = NO_SCOPE if target.scope is None else scope_key(""), {id for _, id in episodes}
            waiting = read_episodes(
                self._cold, self._modulus, [(NO_SCOPE, id) for id in target.names if id not in found]
            )
            episodes |= {(key, id) for (_, id), episode in waiting.items() if episode.status == "orphan"}
        return Extent(episodes, conversations, _covered(rejects, target, episodes, conversations))

    def forget(
        self, target: Target, let_writes_end: Callable[[], None], tell_readers: Callable[[Collection[int]], None]
    ) -> Erasure:
        """`tell_readers` is given the keys of the scopes whose indexes and models must go; none means all."""
        unfinished = [each for each in self.history() if not each.finished]
        extent, began = self.survey(target), times.from_micros(times.now())
        erasure = _counted(Erasure(uuid.uuid4().hex, target.kind, target.fingerprint, 0, 0, 0, began, False), extent)
        if not extent.is_empty:
            self._store.note(erasure, "marked")
            self._mark(extent, target)
            let_writes_end()
            if (later := extent.union(self.survey(target))) != extent:
                self._mark(Extent._make(map(sub, later, extent)), target)
                extent = later
                let_writes_end()
            erasure = _counted(erasure, extent)
        records = unfinished + ([] if extent.is_empty else [erasure])
        if records:
            self._delete(records, lambda: tell_readers(() if unfinished else extent.scope_keys))
            if not self._store.await_cleanup():
                log.warning("ClickHouse still holds the replaced files, and will remove them by itself")
        return replace(erasure, finished=True)

    def delete_again(self) -> bool:
        """Delete what was written although it is marked. Returns whether there was any."""
        if not self._store.doomed_tables():
            return False
        # One that is unfinished stays so, as its readers have not been told.
        self._delete([each for each in self.history() if each.finished][-1:], lambda: None)
        return True

    def _mark(self, extent: Extent, target: Target) -> None:
        mark(self._cold.clickhouse, "reject", extent.rejects)
        digests = (conversation_digest(each, id) for scope, id in extent.conversations for each in (scope, None))
        mark(self._cold.clickhouse, "conversation", digests)
        # Sent again without its scope, one of these could go to another scope's conversation of that id.
        mark(self._cold.clickhouse, "conversation", self._store.doomed_controls() if extent.conversations else ())
        keys, orphans_too = sorted(extent.episodes), target.kind == "episode" and not target.scope
        for start in range(0, len(keys), _MARKED_AT_ONCE):
            found, now = read_shared_ids(self._cold, self._modulus, keys[start : start + _MARKED_AT_ONCE]), times.now()
            homes = zip(slots([id for _, id in found], self._modulus), found.items(), strict=True)
            self._cold.add_events(
                [
                    shared_id.tombstone(Address(home, id, key), now, with_unscoped_orphans=orphans_too)
                    for home, ((key, id), shared_id) in homes
                ]
            )
            self._cold.flush()

    def _delete(self, records: Sequence[Erasure], deleted: Callable[[], None]) -> None:
        for erasure in records:
            self._store.note(erasure, "deleting")
        self._hot.delete(_cached_under(self._store.doomed_events()))
        self._hot.delete([*self._store.doomed_versions(), *map(trace_key, self._store.doomed_links())])
        self._store.delete(self._store.doomed_tables())
        deleted()
        for erasure in records:
            self._store.note(erasure, "deleted")


def _counted(erasure: Erasure, extent: Extent) -> Erasure:
    counts = {name: len(getattr(extent, name)) for name in ("episodes", "conversations", "rejects")}
    return replace(erasure, **counts)


def _check_one_scope_each(target: Target, episodes: set[EpisodeKey], rejects: Iterable[RejectRow]) -> None:
    """An id that no episode has may still be that of rejects."""
    unstored = set(target.names) - {id for _, id in episodes}
    refused = {(each.scope, each.episode_id) for each in rejects if each.episode_id in unstored}
    ids = Counter([id for _, id in episodes] + [id for scope, id in refused if scope is not None])
    for id, scopes in ids.items():
        if scopes > 1:
            raise Refused("invalid", f"several scopes have an episode {id!r}; expected the scope too")


def _covered(
    rejects: Iterable[RejectRow], target: Target, episodes: set[EpisodeKey], conversations: set[ConversationKey]
) -> set[int]:
    """Their digests. One whose scope cannot be told goes with any episode or conversation that it may be of."""
    names, ids, chats = set(target.names), {id for _, id in episodes}, {id for _, id in conversations}

    def is_covered(reject: RejectRow) -> bool:
        scope, id = reject.scope, reject.episode_id or reject.key
        if reject.is_turn and not reject.episode_id:
            belongs = id in chats if scope is None else (scope, id) in conversations
        else:
            belongs = id in ids if scope is None else (scope_key(scope), id) in episodes
        unread = not (reject.episode_id or reject.domain) and reject.mentions_a_name
        if belongs or target.kind == "scope":
            return belongs or scope in names or (scope is None and unread)
        if target.kind == "domain":
            return scope == target.scope and reject.domain in names
        if target.kind == "conversation":
            return scope in (None, target.scope) and reject.is_turn and reject.mentions_a_name
        if reject.episode_id:
            is_in_scope = scope in (None, target.scope) or (target.scope is None and id not in ids)
            return id in names and is_in_scope
        return unread and (scope in (None, target.scope) or (target.scope is None and scope_key(scope or "") in keys))

    keys = {key for key, _ in episodes}
    return {reject.digest for reject in rejects if is_covered(reject)}


def _cached_under(events: Sequence[StoredEvent]) -> list[Key]:
    """Any revision of an action may have been joined with any of its outcome, which may have named no scope."""
    by_id = defaultdict[tuple[str, str], defaultdict[int, list[StoredEvent]]](lambda: defaultdict(list))
    for event in events:
        by_id[event.id, event.kind][event.scope_key].append(event)
    keys = []
    for action in (event for event in events if event.kind == "action"):
        outcomes = by_id[action.id, "outcome"]
        scopes = list(outcomes) if action.scope_key == NO_SCOPE else [action.scope_key, NO_SCOPE]
        keys += [(action.id, version_of(action, outcome)) for scope in scopes for outcome in outcomes[scope]]
    return keys
