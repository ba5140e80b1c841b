"""Sorts input records into halves to join here, halves for another partition, and rejects."""

from collections.abc import Sequence
from typing import cast

import msgspec
from xxhash import xxh3_64_intdigest

from gesa.decoding.decode import EventDecoder, EventKind, carried_outcome
from gesa.decoding.limits import Limits
from gesa.decoding.records import Headers, Input, make_reject, subject_of
from gesa.errors import Refused
from gesa.join.episodes import make_header
from gesa.join.ownership import OWNER_SHIFT, scope_key, slots
from gesa.join.rows import NO_SCOPE, StoredEvent
from gesa.messages.events import Outcome
from gesa.messages.rejects import NO_PARTITION, Origin, Reject
from gesa.messages.times import LATEST, now

ORIGIN_HEADER = "gesa-origin"


# A forwarded event's first topic, partition, offset, index in its record, and record time.
_read_origin = msgspec.json.Decoder(tuple[str, int, int, int, int]).decode


class IncomingEvent(msgspec.Struct, gc=False):
    """A readable action or outcome, with where it came from."""

    event: StoredEvent
    carried: StoredEvent | None
    found_on: int
    # The fields of an Origin, which few arrivals ever need.
    topic: str
    partition: int
    offset: int
    item: int
    key: bytes | None
    original: bytes

    @property
    def origin(self) -> Origin:
        return Origin(self.topic, self.partition, self.offset, self.item, self.key, self.original)

    def origin_header(self) -> tuple[str, bytes]:
        position = self.topic, self.partition, self.offset, self.item, self.event.record_time
        return ORIGIN_HEADER, msgspec.json.encode(position)


class Intake(msgspec.Struct):
    """A decoded batch. A stray event is on a partition that does not own its id."""

    owned: list[IncomingEvent] = []
    stray: list[IncomingEvent] = []
    rejects: list[tuple[Origin, Reject]] = []
    empty_records: int = 0
    unknown_fields: int = 0


def take_in(inputs: Sequence[Input], limits: Limits, modulus: int) -> Intake:
    """Decodes a batch, and sorts its events by whether they are on their owner."""
    intake = Intake()
    batch: list[IncomingEvent] = []
    for source in inputs:
        _decode(source, limits, batch, intake)
    for incoming, slot in zip(batch, slots([incoming.event.id for incoming in batch], modulus), strict=True):
        incoming.event.slot = slot
        if incoming.carried:
            incoming.carried.slot = slot
        at_home = incoming.found_on == slot >> OWNER_SHIFT or incoming.found_on == NO_PARTITION
        (intake.owned if at_home else intake.stray).append(incoming)
    return intake


def _decode(source: Input, limits: Limits, batch: list[IncomingEvent], intake: Intake) -> None:
    decode, kind = EventDecoder(limits).decode, cast(EventKind, source.kind)
    for record in source.records:
        value = record.value
        if value is None:
            intake.empty_records += 1
            continue
        topic, partition, offset = source.topic, source.partition, record.offset
        first, time = 0, record.timestamp * 1000
        first_seen = _first_seen(record.headers) if record.headers else None
        if first_seen:
            topic, partition, offset, first, time = first_seen
        if not 0 <= time <= LATEST:
            time = now()
        events = decode(kind, value)
        for item, (body, event) in enumerate(events, first):
            if isinstance(event, Refused):
                origin = Origin(topic, partition, offset, item, record.key, value if len(events) == 1 else body)
                intake.rejects.append((origin, make_reject(event, origin, time, subject_of(kind, body, limits))))
                continue
            original = value if body is value or (len(events) == 1 and len(value) <= limits.event_bytes) else body
            carried = header = None
            if event.extra and not first_seen:
                intake.unknown_fields += len(event.extra)
            if isinstance(event, Outcome):
                id, key = event.episode_id, NO_SCOPE if event.scope is None else scope_key(event.scope)
            else:
                id, key, header = event.id, scope_key(event.scope), make_header(event, time)
                if (event.context.extra or event.action.extra) and not first_seen:
                    intake.unknown_fields += len(event.context.extra or ()) + len(event.action.extra or ())
                if outcome := event.outcome:
                    json = carried_outcome(body, id)
                    carried = StoredEvent(
                        0, id, "outcome", outcome.revision, xxh3_64_intdigest(json), time, 0, json, None, key
                    )
            stored = StoredEvent(0, id, kind, event.revision, xxh3_64_intdigest(body), time, 0, body, header, key)
            batch.append(
                IncomingEvent(stored, carried, source.partition, topic, partition, offset, item, record.key, original)
            )


def _first_seen(headers: Headers) -> tuple[str, int, int, int, int] | None:
    for name, value in headers:
        if name == ORIGIN_HEADER:
            try:
                topic, partition, offset, item, time = _read_origin(value or b"")
            except ValueError:
                return None
            if len(topic) < 256 and 0 <= partition < 2**31 and 0 <= offset < 2**63 and 0 <= item < 2**31:
                return topic, partition, offset, item, time
    return None
