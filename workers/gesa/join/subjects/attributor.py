"""Decides whom outcomes are credited to, and which must be decided again when actions arrive."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import msgspec
from xxhash import xxh3_64_intdigest

from gesa.errors import Refused
from gesa.join.episode_events import EpisodeEvents, header_of
from gesa.join.intake import IncomingEvent
from gesa.join.ownership import part_key, slots, subject_key
from gesa.join.rows import NO_SCOPE, StoredEvent
from gesa.join.store import JoinStore
from gesa.join.subjects.attribution import Attribution, read_attributions
from gesa.join.subjects.notes import Credit, OutcomeKey, Review
from gesa.join.subjects.timelines import Claim, Position, SubjectAction, Timelines, spans_of
from gesa.messages.times import SECOND, now
from gesa.settings import Settings


class Decided(msgspec.Struct):
    """What came of a batch of outcomes."""

    attributions: dict[OutcomeKey, Attribution]
    credits: list[Credit] = []
    refused: list[tuple[IncomingEvent, Refused]] = []
    erased: list[IncomingEvent] = []
    stored: int = 0


class Attributor:
    """Holds nothing between calls, and each may be repeated."""

    def __init__(self, settings: Settings, cold: JoinStore, modulus: int) -> None:
        self._settings = settings
        self._cold = cold
        self._modulus = modulus

    def add_actions(self, episodes: Iterable[EpisodeEvents]) -> list[Review]:
        """Of episodes whose actions are stored. Returns the outcomes that they may win or lose."""
        rows: dict[tuple[int, int, str], SubjectAction] = {}
        changes, domains = [], set()
        for episode in episodes:
            earlier = (
                (*episode.revisions("action").values(), *episode.outrun) if episode.earlier or episode.outrun else ()
            )
            for action in (episode.action, *(each for each in earlier if each is not episode.action)):
                if action and action.scope_key != NO_SCOPE and header_of(action).subject:  # format 3 had no subjects
                    changes.append(row := _row_of(action, has_moved=action is not episode.action))
                    held = rows.setdefault(position := (row.subject, row.timestamp, row.id), row)
                    if held.has_moved and held.rank < row.rank:
                        rows[position] = row
                    domains.add(header_of(action).domain)
        if not changes:
            return []
        self._cold.subjects.add_actions(list(rows.values()))
        windows = self._windows(domains)
        claims = self._cold.subjects.claims(
            spans_of((row.subject, row.timestamp) for row in changes), max(windows.values())
        )
        if not claims:
            return []
        changed, corrected = Timelines(changes), {row.subject for row in changes if row.has_moved}
        rivals = {claim: rival for claim in claims if (rival := changed.latest(claim, windows[claim.domain]))}
        return [
            Review((claim.slot, claim.part), claim.subject in corrected)
            for (claim, rival), winner in zip(rivals.items(), self._winners(rivals), strict=True)
            if winner is None or rival >= winner
        ]

    def attribute(self, batch: Sequence[IncomingEvent], reviews: Sequence[Review]) -> Decided:
        """Stores the outcomes and the decisions. Raises ResultTooLarge."""
        keys = {(each.event.slot, each.event.part) for each in batch} | {each.outcome for each in reviews}
        decided, new = Decided(read_attributions(self._cold, keys)), []
        for incoming in batch:
            attribution = decided.attributions[incoming.event.slot, incoming.event.part]
            try:
                if attribution.erased:
                    decided.erased.append(incoming)
                elif attribution.admit(incoming.event):
                    new.append(incoming.event)
            except Refused as refusal:
                decided.refused.append((incoming, refusal))
        decided.stored = len(new)

        unsettled, forced = decided.attributions, {each.outcome for each in reviews if each.is_forced}
        unclaimed = {(event.slot, event.part) for event in new}
        while rows := new + self._decide(unsettled, unclaimed, forced):
            self._cold.add_events(rows)
            if self._cold.has_written_alone(rows):
                break
            # An overlapping worker may have stored a revision or a decision first, and then that stands.
            unsettled = read_attributions(self._cold, {(row.slot, row.part) for row in rows})
            unclaimed = {
                key for key, each in unsettled.items() if _digests(each) != _digests(decided.attributions[key])
            }
            decided.attributions |= unsettled
            new, forced = [], set()

        # All that were ever chosen are told, as an earlier delivery may have been cut short.
        chosen = [(key, each, id) for key, each in decided.attributions.items() for id in each.credits()]
        homes = slots([id for *_, id in chosen], self._modulus)
        decided.credits = [
            Credit(key, home, id, each.scope_key) for (key, each, id), home in zip(chosen, homes, strict=True)
        ]
        return decided

    def _decide(
        self,
        attributions: Mapping[OutcomeKey, Attribution],
        unclaimed: Collection[OutcomeKey],
        forced: Collection[OutcomeKey],
    ) -> list[StoredEvent]:
        claims = {key: each.claim() for key, each in attributions.items() if each.revisions and not each.erased}
        self._cold.subjects.add_claims([claim for key, claim in claims.items() if key in unclaimed])
        time = now()
        return [
            row
            for key, winner in zip(claims, self._winners(claims.values()), strict=True)
            if (row := attributions[key].decide(winner and winner[1], time, is_forced=key in forced))
        ]

    def _winners(self, claims: Collection[Claim]) -> list[Position | None]:
        if not claims:
            return []
        windows = self._windows({claim.domain for claim in claims})
        spans = spans_of((claim.subject, claim.time) for claim in claims)
        timelines = Timelines(self._cold.subjects.actions(spans, max(windows.values())))
        return [timelines.latest(claim, windows[claim.domain]) for claim in claims]

    def _windows(self, domains: Iterable[str]) -> dict[str, int]:
        return {domain: round(self._settings.domain(domain).attribution_window * SECOND) for domain in domains}


def credit_row(action: StoredEvent, part: int, decision: int, outcome: StoredEvent | None) -> StoredEvent:
    """It is filed beside the action. Without an outcome, it is a withdrawal."""
    body, time = (outcome.body, outcome.record_time) if outcome else (b"", 0)
    digest = xxh3_64_intdigest(body)
    return StoredEvent(action.slot, action.id, "credit", decision, digest, time, 0, body, None, action.scope_key, part)


def _row_of(action: StoredEvent, *, has_moved: bool) -> SubjectAction:
    head = header_of(action)
    subject, rank = subject_key(head.scope, head.domain, head.subject or ""), 2 * action.revision + has_moved
    return SubjectAction(subject, head.timestamp, action.id, part_key(head.type), action.scope_key, rank)


def _digests(attribution: Attribution) -> dict[int, tuple[int, int]]:
    return {number: (event.digest, event.record_time) for number, event in attribution.revisions.items()}
