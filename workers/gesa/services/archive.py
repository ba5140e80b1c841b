"""Reads episodes from the two tiers."""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import cast

from gesa import metrics
from gesa.join.dossier import Dossier, event_of, heading_of, join, version_of
from gesa.learn.lessons import Lesson
from gesa.model.decode import EventKind
from gesa.model.events import Episode, fold
from gesa.model.queries import GetQuery, Selection
from gesa.model.replies import GetReply, PastEvent, Tier
from gesa.model.rows import Entry, read_episode
from gesa.model.times import from_micros, to_micros
from gesa.recall.search import Hit
from gesa.services.dossiers import Dossiers
from gesa.stores.cold import ColdStore
from gesa.stores.hot import HotStore

Cited = Hit | Lesson


class Archive:
    def __init__(self, cold: ColdStore, hot: HotStore, modulus: int) -> None:
        self.dossiers = Dossiers(cold, modulus)
        self._cold = cold
        self._hot = hot

    def get(self, query: GetQuery, query_id: str) -> GetReply:
        id = query.episode_id
        dossier = self.dossiers.read([id])[id]
        action, outcome = dossier.action, dossier.outcome
        if action is None:
            return GetReply(query_id, "get", "unknown" if query.scope else dossier.status, "cold")
        if heading_of(action).scope != query.scope:
            return GetReply(query_id, "get", "unknown", "cold")
        cached = self._hot.get([(id, version_of(action, outcome))])[0] if outcome else None
        tier: Tier = "hot" if cached else "cold"
        metrics.EPISODE_READS.labels(tier).inc()
        episode = read_episode(cached) if cached else join(action, outcome)
        history = _history(dossier, query.scope) if query.history else None
        return GetReply(query_id, "get", dossier.status, tier, episode, history)

    def episodes(self, hits: Sequence[Cited]) -> list[Episode | None]:
        """The episode of each hit; None for one that has since been erased."""
        bodies = self._hot.get([(hit.id, hit.version) for hit in hits])
        missing = [hit.id for hit, body in zip(hits, bodies, strict=True) if not body]
        dossiers = self.dossiers.read(missing)
        metrics.EPISODE_READS.labels("hot").inc(len(hits) - len(missing))
        metrics.EPISODE_READS.labels("cold").inc(len(missing))
        return [
            read_episode(body) if body else _revision(dossiers[hit.id], hit)
            for hit, body in zip(hits, bodies, strict=True)
        ]

    def export(self, selection: Selection) -> Iterator[bytes]:
        """The current complete episodes, by scope, domain, timestamp and id."""
        raced = self._cold.raced_ids()
        since, until = ((to_micros(moment), "") if moment else None for moment in (selection.since, selection.until))
        for scope, domain in self._cold.domains(selection.scope):
            if fold(selection.domain or domain) == domain:
                for page in self._cold.entries(scope, domain, since, until):
                    yield from (each.body for each in page if each.id not in raced and _selects(selection, each))
        # Which of a raced pair stands is decided by `events` alone.
        standing = [each.entry() for each in self.dossiers.read(sorted(raced)).values() if each.action]
        for entry in sorted(standing, key=attrgetter("scope", "domain", "timestamp")):
            if _selects(selection, entry):
                yield entry.body

    def scopes_of(self, ids: Sequence[str]) -> dict[str, str]:
        """Of those episodes that have an action."""
        return {id: heading_of(each.action).scope for id, each in self.dossiers.read(ids).items() if each.action}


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
