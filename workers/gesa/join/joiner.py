"""Joins a batch of events against the stores."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter

import msgspec

from gesa import metrics
from gesa.decoding.decode import read_outcome
from gesa.decoding.records import Input, make_reject
from gesa.errors import Refused
from gesa.join.deadlines import deadline_of
from gesa.join.episode_events import EpisodeEvents, header_of
from gesa.join.intake import IncomingEvent, take_in
from gesa.join.ownership import OWNER_SHIFT
from gesa.join.rows import NO_SCOPE, DeadlineRow, EpisodeRow, StoredEvent
from gesa.join.shared_ids import SharedId, look_up
from gesa.join.store import JoinStore
from gesa.messages.rejects import Origin, Reject
from gesa.messages.times import SECOND, now
from gesa.settings import Settings
from gesa.stores.clickhouse import ResultTooLarge
from gesa.stores.hot import HotStore


class Joined(msgspec.Struct):
    """What is stored, and must now be published."""

    episodes: list[EpisodeRow] = []
    owners: list[int] = []  # of the episodes
    notices: list[EpisodeRow] = []  # pending and void rows, for the query workers
    rejects: list[tuple[Origin, Reject]] = []
    stray: list[IncomingEvent] = []
    erased: list[Origin] = []  # dropped, as their ids were erased
    duplicates: int = 0


class Joiner:
    """Safe to interrupt anywhere and to run twice on the same input, even in two workers at once."""

    def __init__(self, settings: Settings, cold: JoinStore, hot: HotStore, modulus: int) -> None:
        self.settings = settings
        self.cold = cold
        self.modulus = modulus
        self.earliest_new_deadline: int | None = None
        self._hot = hot
        self._sequence = 0

    def process(self, inputs: Sequence[Input]) -> Iterator[Joined]:
        """Yields in pieces, to bound memory. The input is done with once every piece has been published."""
        intake = take_in(inputs, self.settings.limits, self.modulus)
        metrics.EMPTY_RECORDS.inc(intake.empty_records)
        metrics.UNKNOWN_FIELDS.inc(intake.unknown_fields)
        if intake.rejects or intake.stray:
            rejects = self._keep(intake.rejects)
            metrics.EVENTS.labels("forwarded").inc(len(intake.stray))
            yield Joined(rejects=rejects, stray=intake.stray)
        pieces = [intake.owned] if intake.owned else []
        while pieces:
            batch = pieces.pop()
            try:
                found = look_up(self.cold.find, [incoming.event for incoming in batch])
            except ResultTooLarge:
                pieces += batch[len(batch) // 2 :], batch[: len(batch) // 2]
            else:
                yield self._join(batch, found)

    def store(self, new: list[StoredEvent], touched: Sequence[EpisodeEvents]) -> Joined:
        """Write the new halves, then all that follows from the episodes. `events` comes first: the rest derives."""
        first = max(now(), self._sequence + 1)
        for sequence, event in enumerate(sorted(new, key=attrgetter("record_time")), first):
            event.sequence = sequence
        self._sequence = first + len(new)

        joined, deadlines = Joined(), []
        for episode in touched:
            if (action := episode.action) is None:
                continue
            if episode.earlier or episode.outrun:
                joined.notices += episode.voids()
            if episode.outcome:
                joined.episodes.append(episode.row())
                joined.owners.append(action.slot >> OWNER_SHIFT)
                continue
            joined.notices.append(episode.row())
            if (due := deadline_of(action, self.settings)) is not None:
                deadlines.append(DeadlineRow(action.slot >> OWNER_SHIFT, due, action.id, False, episode.scope_key))

        self.cold.add_events(new)
        self.cold.add_episodes(joined.episodes + joined.notices)
        self.schedule(deadlines)
        self._hot.put(joined.episodes)
        return joined

    def schedule(self, deadlines: Sequence[DeadlineRow]) -> None:
        self.cold.add_deadlines(deadlines)
        if deadlines:
            earliest = min(due.due for due in deadlines)
            if self.earliest_new_deadline is None or earliest < self.earliest_new_deadline:
                self.earliest_new_deadline = earliest

    def _join(self, batch: list[IncomingEvent], found: defaultdict[str, SharedId]) -> Joined:
        new: list[StoredEvent] = []
        touched: dict[int, EpisodeEvents] = {}
        rejects, erased = [], []
        admitted = duplicates = 0
        for incoming in batch:
            shared_id, before = found[incoming.event.id], len(new)
            try:
                episode = shared_id.admit(incoming.event, incoming.carried, new)
            except Refused as refusal:
                rejects.append((incoming.origin, _conflict_reject(refusal, incoming, shared_id)))
                continue
            if episode.erased:
                erased.append(incoming.origin)
            else:
                touched[id(episode)] = episode  # a duplicate too: its first delivery may have been cut short
                admitted += 2 if incoming.carried else 1
                duplicates += len(new) == before

        joined = self.store(new, list(touched.values()))
        joined.rejects, joined.erased, joined.duplicates = self._keep(rejects), erased, duplicates
        metrics.EVENTS.labels("erased").inc(len(erased))
        metrics.OUTCOME_DELAY.observe([row.observed - row.timestamp for row in joined.episodes], SECOND)
        stored = len([event for event in new if event.kind != "shared"])
        metrics.EVENTS.labels("stored").inc(stored)
        metrics.EVENTS.labels("duplicate").inc(admitted - stored)
        return joined

    def _keep(self, rejects: Sequence[tuple[Origin, Reject]]) -> list[tuple[Origin, Reject]]:
        kept = self.cold.without_erased(rejects)
        self.cold.add_rejects(kept)
        for _, reject in kept:
            metrics.REJECTS.labels(reject.reason).inc()
        return kept


def _conflict_reject(refusal: Refused, incoming: IncomingEvent, shared_id: SharedId) -> Reject:
    event = incoming.event
    if event.kind == "action":
        action: StoredEvent | None = event
    else:
        action = None if event.scope_key == NO_SCOPE and shared_id.shared else shared_id.of(event.scope_key).action
    if action:
        scope, domain = header_of(action).scope or None, header_of(action).domain
    else:
        scope, domain = read_outcome(event.body).scope or None, None
    return make_reject(refusal, incoming.origin, event.record_time, (event.id, scope, domain))
