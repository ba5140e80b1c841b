"""Joins a batch of events against the stores."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter

import msgspec

from gesa import metrics
from gesa.decoding.decode import read_outcome
from gesa.errors import Refused
from gesa.join.deadlines import deadline_of
from gesa.join.episode_events import Dossier, heading_of
from gesa.join.intake import Arrival, Input, make_reject, take_in
from gesa.join.ownership import OWNER_SHIFT
from gesa.join.rows import NO_SCOPE, Due, Entry, Half
from gesa.join.shared_ids import Namesakes, look_up
from gesa.join.store import ColdStore
from gesa.messages.rejects import Origin, Reject
from gesa.messages.times import SECOND, now
from gesa.settings import Settings
from gesa.stores.clickhouse import ResultTooLarge
from gesa.stores.hot import HotStore


class Joined(msgspec.Struct):
    """What is stored, and must now be published."""

    episodes: list[Entry] = []
    owners: list[int] = []  # of the episodes
    notices: list[Entry] = []  # pending and void rows, for the query workers
    rejects: list[tuple[Origin, Reject]] = []
    stray: list[Arrival] = []
    erased: list[Origin] = []  # dropped, as their ids were erased


class Joiner:
    """Safe to interrupt anywhere and to run twice on the same input, even in two workers at once."""

    def __init__(self, settings: Settings, cold: ColdStore, hot: HotStore, modulus: int) -> None:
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
            arrivals = pieces.pop()
            try:
                found = look_up(self.cold.find, [arrival.half for arrival in arrivals])
            except ResultTooLarge:
                pieces += arrivals[len(arrivals) // 2 :], arrivals[: len(arrivals) // 2]
            else:
                yield self._join(arrivals, found)

    def store(self, new: list[Half], touched: Sequence[Dossier]) -> Joined:
        """Write the new halves, then all that follows from the dossiers. `events` comes first: the rest derives."""
        first = max(now(), self._sequence + 1)
        for sequence, half in enumerate(sorted(new, key=attrgetter("record_time")), first):
            half.sequence = sequence
        self._sequence = first + len(new)

        joined, dues = Joined(), []
        for dossier in touched:
            if (action := dossier.action) is None:
                continue
            if dossier.earlier or dossier.outrun:
                joined.notices += dossier.voids()
            if dossier.outcome:
                joined.episodes.append(dossier.entry())
                joined.owners.append(action.slot >> OWNER_SHIFT)
                continue
            joined.notices.append(dossier.entry())
            if (due := deadline_of(action, self.settings)) is not None:
                dues.append(Due(action.slot >> OWNER_SHIFT, due, action.id, False, dossier.scope_key))

        self.cold.add_halves(new)
        self.cold.add_entries(joined.episodes + joined.notices)
        self.schedule(dues)
        self._hot.put(joined.episodes)
        return joined

    def schedule(self, dues: Sequence[Due]) -> None:
        self.cold.add_dues(dues)
        if dues:
            earliest = min(due.due for due in dues)
            if self.earliest_new_deadline is None or earliest < self.earliest_new_deadline:
                self.earliest_new_deadline = earliest

    def _join(self, arrivals: list[Arrival], found: defaultdict[str, Namesakes]) -> Joined:
        new: list[Half] = []
        touched: dict[int, Dossier] = {}
        rejects, erased = [], []
        admitted = 0
        for arrival in arrivals:
            namesakes = found[arrival.half.id]
            try:
                dossier = namesakes.admit(arrival.half, arrival.carried, new)
            except Refused as refusal:
                rejects.append((arrival.origin, _conflict_reject(refusal, arrival, namesakes)))
                continue
            if dossier.erased:
                erased.append(arrival.origin)
            else:
                touched[id(dossier)] = dossier  # a duplicate too: its first delivery may have been cut short
                admitted += 2 if arrival.carried else 1

        joined = self.store(new, list(touched.values()))
        joined.rejects, joined.erased = self._keep(rejects), erased
        metrics.EVENTS.labels("erased").inc(len(erased))
        metrics.OUTCOME_DELAY.observe([entry.observed - entry.timestamp for entry in joined.episodes], SECOND)
        stored = len([half for half in new if half.kind != "shared"])
        metrics.EVENTS.labels("stored").inc(stored)
        metrics.EVENTS.labels("duplicate").inc(admitted - stored)
        return joined

    def _keep(self, rejects: Sequence[tuple[Origin, Reject]]) -> list[tuple[Origin, Reject]]:
        kept = self.cold.without_erased(rejects)
        self.cold.add_rejects(kept)
        for _, reject in kept:
            metrics.REJECTS.labels(reject.reason).inc()
        return kept


def _conflict_reject(refusal: Refused, arrival: Arrival, namesakes: Namesakes) -> Reject:
    half = arrival.half
    if half.kind == "action":
        action: Half | None = half
    else:
        action = None if half.scope_key == NO_SCOPE and namesakes.shared else namesakes.of(half.scope_key).action
    if action:
        scope, domain = heading_of(action).scope or None, heading_of(action).domain
    else:
        scope, domain = read_outcome(half.body).scope or None, None
    return make_reject(refusal, arrival.origin, half.record_time, (half.id, scope, domain))
