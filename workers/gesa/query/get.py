"""The query `get`."""

from collections import OrderedDict
from collections.abc import Iterable
from operator import attrgetter
from typing import Literal

from gesa.join.episode_events import EpisodeEvents, event_of
from gesa.join.ownership import scope_key
from gesa.join.rows import EpisodeRow, StoredEvent, read_episode
from gesa.join.shared_ids import SharedId
from gesa.join.tally import MOST_LISTED
from gesa.messages.queries import GetQuery
from gesa.messages.replies import GetReply, PastEvent
from gesa.messages.times import from_micros
from gesa.query.plan import Plan
from gesa.stores.hot import HotStore

_VERSIONS_KEPT = 50_000
_HISTORY_IS_CUT = f"The history has only the first {MOST_LISTED} outcomes that were credited by subject."


class Getter:
    """The hot tier cannot tell which revision is the latest, so it answers only for what `follow` was told."""

    def __init__(self, hot: HotStore) -> None:
        self._hot = hot
        self._versions: OrderedDict[tuple[str, str], int] = OrderedDict()  # by scope and id

    def follow(self, episodes: Iterable[EpisodeRow]) -> None:
        """Only for a store's sole writer, which can vouch that the version it wrote last is the current one."""
        for row in episodes:
            if not row.body:
                self._versions.pop((row.scope, row.id), None)
                continue
            self._versions[row.scope, row.id] = row.version
            if len(self._versions) > _VERSIONS_KEPT:
                self._versions.popitem(last=False)

    def plan(self, query: GetQuery, query_id: str) -> Plan[GetReply]:
        version = None if query.history else self._versions.get((query.scope, query.episode_id))
        if version is not None and (body := self._hot.get([(query.episode_id, version)])[0]):
            return Plan(lambda _: GetReply(query_id, "get", "complete", "hot", read_episode(body)))
        key = scope_key(query.scope), query.episode_id
        return Plan(lambda fetched: _render(query, query_id, fetched.shared_ids[key]), keys=[key])


def _render(query: GetQuery, query_id: str, shared_id: SharedId) -> GetReply:
    episode = shared_id.of(scope_key(query.scope))
    if episode.action is None:
        waits = episode.status == "orphan" or (not query.scope and shared_id.is_unclaimed)
        return GetReply(query_id, "get", "orphan" if waits else "unknown", "cold")
    history = _history(episode) if query.history else None
    warnings = (_HISTORY_IS_CUT,) if history and episode.parts and episode.parts.has_spill else ()
    return GetReply(query_id, "get", episode.status, "cold", episode.episode(), history, warnings)


def _history(episode: EpisodeEvents) -> tuple[PastEvent, ...]:
    actions = [event for _, event in sorted(episode.revisions("action").items())]
    outcomes = sorted(episode.outcomes(), key=attrgetter("revision", "record_time", "part"))
    kinds: list[tuple[Literal["action", "outcome"], list[StoredEvent]]] = [("action", actions), ("outcome", outcomes)]
    return tuple(
        PastEvent(kind, given.revision, from_micros(event.record_time), given.to_dict())
        for kind, events in kinds
        for event in events
        for given in [event_of(event)]
    )
