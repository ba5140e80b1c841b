"""Reads episodes from the two tiers."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import cast

from gesa import metrics
from gesa.decoding.decode import EventKind
from gesa.join.episode_events import Dossier, event_of, heading_of, join
from gesa.join.lookup import Dossiers
from gesa.join.ownership import scope_key
from gesa.join.rows import Entry, read_episode
from gesa.join.store import ColdStore
from gesa.messages.events import Episode, fold
from gesa.messages.queries import GetQuery, Selection
from gesa.messages.replies import GetReply, PastEvent
from gesa.messages.times import from_micros, to_micros
from gesa.policies.learned.examples import Lesson
from gesa.retrieval.search import Hit
from gesa.stores.hot import HotStore

Cited = Hit | Lesson

_VERSIONS_KEPT = 50_000


class Archive:
    def __init__(self, cold: ColdStore, hot: HotStore, modulus: int) -> None:
        self.dossiers = Dossiers(cold, modulus)
        self._cold = cold
        self._hot = hot
        self._versions: OrderedDict[tuple[str, str], int] = OrderedDict()  # by scope and id

    def follow(self, episodes: Iterable[Entry]) -> None:
        """Only for a store's sole writer, which can vouch that the version it wrote last is the current one."""
        for entry in episodes:
            self._versions[entry.scope, entry.id] = entry.version
            if len(self._versions) > _VERSIONS_KEPT:
                self._versions.popitem(last=False)

    def get(self, query: GetQuery, query_id: str) -> GetReply:
        """The hot tier cannot tell which revision is the latest, so it answers only for what `follow` was told."""
        version = None if query.history else self._versions.get((query.scope, query.episode_id))
        if version is not None and (body := self._hot.get([(query.episode_id, version)])[0]):
            metrics.EPISODE_READS.labels("hot").inc()
            return GetReply(query_id, "get", "complete", "hot", read_episode(body))
        key = scope_key(query.scope), query.episode_id
        namesakes = self.dossiers.namesakes([key])[key]
        dossier = namesakes.of(key[0])
        if dossier.action is None:
            waits = dossier.outcome or (not query.scope and namesakes.first.status == "orphan")
            return GetReply(query_id, "get", "orphan" if waits else "unknown", "cold")
        metrics.EPISODE_READS.labels("cold").inc()
        history = _history(dossier, query.scope) if query.history else None
        return GetReply(query_id, "get", dossier.status, "cold", join(dossier.action, dossier.outcome), history)

    def episodes(self, hits: Sequence[Cited]) -> list[Episode | None]:
        """The episode of each hit; None for one that has since been erased."""
        bodies = self._hot.get([(hit.id, hit.version) for hit in hits])
        missing = [(scope_key(hit.scope), hit.id) for hit, body in zip(hits, bodies, strict=True) if not body]
        dossiers = self.dossiers.read(missing)
        metrics.EPISODE_READS.labels("hot").inc(len(hits) - len(missing))
        metrics.EPISODE_READS.labels("cold").inc(len(missing))
        return [
            read_episode(body) if body else _revision(dossiers[scope_key(hit.scope), hit.id], hit)
            for hit, body in zip(hits, bodies, strict=True)
        ]

    def export(self, selection: Selection) -> Iterator[bytes]:
        """The current complete episodes, by scope, domain, timestamp and id."""
        # Which of a raced pair stands is decided by `events` alone.
        dossiers = self.dossiers.read(self._cold.raced_episodes()).values()
        raced = {(entry.scope, entry.id): entry for entry in (each.entry() for each in dossiers if each.action)}
        since, until = ((to_micros(moment), "") if moment else None for moment in (selection.since, selection.until))
        for scope, domain in self._cold.domains(selection.scope):
            if fold(selection.domain or domain) == domain:
                for page in self._cold.entries(scope, domain, since, until):
                    yield from (
                        each.body for each in page if (scope, each.id) not in raced and _selects(selection, each)
                    )
        for entry in sorted(raced.values(), key=attrgetter("scope", "domain", "timestamp", "id")):
            if _selects(selection, entry):
                yield entry.body


def _selects(selection: Selection, entry: Entry) -> bool:
    return (
        entry.state == "complete"
        and selection.scope in (None, entry.scope)
        and fold(selection.domain or entry.domain) == entry.domain
        and (selection.since is None or entry.timestamp >= to_micros(selection.since))
        and (selection.until is None or entry.timestamp < to_micros(selection.until))
        and selection.action_type in (None, entry.action_type)
        and selection.success in (None, entry.success)
    )


def _revision(dossier: Dossier, hit: Cited) -> Episode | None:
    action = dossier.revisions("action").get(hit.action_revision)
    outcome = dossier.revisions("outcome").get(hit.outcome_revision)
    if action is None or outcome is None:
        return None
    episode = join(action, outcome)
    return episode if episode.scope == hit.scope else None


def _history(dossier: Dossier, scope: str) -> tuple[PastEvent, ...]:
    actions = [half for _, half in sorted(dossier.revisions("action").items()) if heading_of(half).scope == scope]
    outcomes = [half for _, half in sorted(dossier.revisions("outcome").items())]
    return tuple(
        PastEvent(cast(EventKind, half.kind), half.revision, from_micros(half.record_time), event_of(half).to_dict())
        for half in actions + outcomes
    )
