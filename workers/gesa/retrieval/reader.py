"""Reads episodes from the two tiers."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import cast

from gesa import metrics
from gesa.decoding.decode import EventKind
from gesa.join.episode_events import EpisodeEvents, event_of, header_of, join
from gesa.join.lookup import EventLookup
from gesa.join.ownership import scope_key
from gesa.join.rows import EpisodeRow, read_episode
from gesa.join.store import JoinStore
from gesa.messages.events import Episode, fold
from gesa.messages.queries import GetQuery, Selection
from gesa.messages.replies import GetReply, PastEvent
from gesa.messages.times import from_micros, to_micros
from gesa.policies.learned.examples import Example
from gesa.retrieval.search import Hit
from gesa.stores.hot import HotStore

Cited = Hit | Example

_VERSIONS_KEPT = 50_000


class EpisodeReader:
    def __init__(self, cold: JoinStore, hot: HotStore, modulus: int) -> None:
        self.lookup = EventLookup(cold, modulus)
        self._cold = cold
        self._hot = hot
        self._versions: OrderedDict[tuple[str, str], int] = OrderedDict()  # by scope and id

    def follow(self, episodes: Iterable[EpisodeRow]) -> None:
        """Only for a store's sole writer, which can vouch that the version it wrote last is the current one."""
        for row in episodes:
            self._versions[row.scope, row.id] = row.version
            if len(self._versions) > _VERSIONS_KEPT:
                self._versions.popitem(last=False)

    def get(self, query: GetQuery, query_id: str) -> GetReply:
        """The hot tier cannot tell which revision is the latest, so it answers only for what `follow` was told."""
        version = None if query.history else self._versions.get((query.scope, query.episode_id))
        if version is not None and (body := self._hot.get([(query.episode_id, version)])[0]):
            metrics.EPISODE_READS.labels("hot").inc()
            return GetReply(query_id, "get", "complete", "hot", read_episode(body))
        key = scope_key(query.scope), query.episode_id
        shared_id = self.lookup.shared_ids([key])[key]
        episode = shared_id.of(key[0])
        if episode.action is None:
            waits = episode.outcome or (not query.scope and shared_id.first.status == "orphan")
            return GetReply(query_id, "get", "orphan" if waits else "unknown", "cold")
        metrics.EPISODE_READS.labels("cold").inc()
        history = _history(episode, query.scope) if query.history else None
        return GetReply(query_id, "get", episode.status, "cold", join(episode.action, episode.outcome), history)

    def episodes(self, hits: Sequence[Cited]) -> list[Episode | None]:
        """The episode of each hit; None for one that has since been erased."""
        bodies = self._hot.get([(hit.id, hit.version) for hit in hits])
        missing = [(scope_key(hit.scope), hit.id) for hit, body in zip(hits, bodies, strict=True) if not body]
        episodes = self.lookup.read(missing)
        metrics.EPISODE_READS.labels("hot").inc(len(hits) - len(missing))
        metrics.EPISODE_READS.labels("cold").inc(len(missing))
        return [
            read_episode(body) if body else _revision(episodes[scope_key(hit.scope), hit.id], hit)
            for hit, body in zip(hits, bodies, strict=True)
        ]

    def export(self, selection: Selection) -> Iterator[bytes]:
        """The current complete episodes, by scope, domain, timestamp and id."""
        # Which of a raced pair stands is decided by `events` alone.
        episodes = self.lookup.read(self._cold.raced_episodes()).values()
        raced = {(row.scope, row.id): row for row in (each.row() for each in episodes if each.action)}
        since, until = ((to_micros(moment), "") if moment else None for moment in (selection.since, selection.until))
        for scope, domain in self._cold.domains(selection.scope):
            if fold(selection.domain or domain) == domain:
                for page in self._cold.episode_rows(scope, domain, since, until):
                    yield from (
                        each.body for each in page if (scope, each.id) not in raced and _selects(selection, each)
                    )
        for row in sorted(raced.values(), key=attrgetter("scope", "domain", "timestamp", "id")):
            if _selects(selection, row):
                yield row.body


def _selects(selection: Selection, row: EpisodeRow) -> bool:
    return (
        row.state == "complete"
        and selection.scope in (None, row.scope)
        and fold(selection.domain or row.domain) == row.domain
        and (selection.since is None or row.timestamp >= to_micros(selection.since))
        and (selection.until is None or row.timestamp < to_micros(selection.until))
        and selection.action_type in (None, row.action_type)
        and selection.success in (None, row.success)
    )


def _revision(events: EpisodeEvents, hit: Cited) -> Episode | None:
    action = events.revisions("action").get(hit.action_revision)
    outcome = events.revisions("outcome").get(hit.outcome_revision)
    if action is None or outcome is None:
        return None
    episode = join(action, outcome)
    return episode if episode.scope == hit.scope else None


def _history(episode: EpisodeEvents, scope: str) -> tuple[PastEvent, ...]:
    actions = [event for _, event in sorted(episode.revisions("action").items()) if header_of(event).scope == scope]
    outcomes = [event for _, event in sorted(episode.revisions("outcome").items())]
    return tuple(
        PastEvent(
            cast(EventKind, event.kind), event.revision, from_micros(event.record_time), event_of(event).to_dict()
        )
        for event in actions + outcomes
    )
