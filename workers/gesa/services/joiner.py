"""Joins a batch of events against the stores."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter

import msgspec

from gesa import metrics
from gesa.errors import Refused
from gesa.join.deadlines import deadline_of
from gesa.join.dossier import Dossier, collect, conflict, heading_of
from gesa.join.intake import Arrival, Input, make_reject, take_in
from gesa.join.ownership import OWNER_SHIFT
from gesa.model.rejects import Origin, Reject
from gesa.model.rows import Due, Entry, Half
from gesa.model.times import SECOND, now
from gesa.settings import Settings
from gesa.stores.clickhouse import ResultTooLarge
from gesa.stores.cold import ColdStore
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
            slots = {arrival.half.slot for arrival in arrivals}
            try:
                dossiers = collect(self.cold.find(slots))
            except ResultTooLarge:
                middle = sorted(slots)[len(slots) // 2]
                pieces.append([arrival for arrival in arrivals if arrival.half.slot >= middle])
                pieces.append([arrival for arrival in arrivals if arrival.half.slot < middle])
            else:
                yield self._join(arrivals, dossiers)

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
                dues.append(Due(action.slot >> OWNER_SHIFT, due, action.id))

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

    def _join(self, arrivals: list[Arrival], dossiers: defaultdict[str, Dossier]) -> Joined:
        new: list[Half] = []
        touched: dict[str, Dossier] = {}
        rejects, erased = [], []
        duplicates = 0
        for arrival in arrivals:
            id = arrival.half.id
            dossier = dossiers[id]
            if dossier.erased:
                erased.append(arrival.origin)
                continue
            clash = None
            for half in (arrival.half, arrival.carried) if arrival.carried else (arrival.half,):
                standing = dossier.add(half)
                if standing is half:
                    new.append(half)
                elif reason := conflict(standing, half):
                    clash = clash or reason
                    continue
                else:
                    duplicates += 1
                # A duplicate too: its first delivery may have been cut short after any step.
                touched[id] = dossier
            if clash:
                rejects.append((arrival.origin, _conflict_reject(clash, arrival, dossier)))

        joined = self.store(new, list(touched.values()))
        joined.rejects, joined.erased = self._keep(rejects), erased
        metrics.EVENTS.labels("erased").inc(len(erased))
        metrics.OUTCOME_DELAY.observe([entry.observed - entry.timestamp for entry in joined.episodes], SECOND)
        metrics.EVENTS.labels("stored").inc(len(new))
        metrics.EVENTS.labels("duplicate").inc(duplicates)
        return joined

    def _keep(self, rejects: Sequence[tuple[Origin, Reject]]) -> list[tuple[Origin, Reject]]:
        kept = self.cold.without_erased(rejects)
        self.cold.add_rejects(kept)
        for _, reject in kept:
            metrics.REJECTS.labels(reject.reason).inc()
        return kept


def _conflict_reject(message: str, arrival: Arrival, dossier: Dossier) -> Reject:
    half = arrival.half
    action = half if half.kind == "action" else dossier.action
    scope, domain = (heading_of(action).scope or None, heading_of(action).domain) if action else (None, None)
    refusal = Refused("conflict", message)
    return make_reject(refusal, arrival.origin, half.record_time, (half.id, scope, domain))
