"""Sorts input records into halves to join here, halves for another partition, and rejects."""

from collections.abc import Sequence
from typing import Any, Protocol, cast

import msgspec
from xxhash import xxh3_64_intdigest

from gesa.decoding.decode import EventDecoder, EventKind, InputKind, carried_outcome
from gesa.decoding.limits import Limits, check_nesting
from gesa.errors import Refused
from gesa.join.episodes import make_header
from gesa.join.ownership import OWNER_SHIFT, scope_key, slots
from gesa.join.rows import NO_SCOPE, StoredEvent
from gesa.messages.events import Outcome, fold
from gesa.messages.rejects import NO_PARTITION, Origin, Reject
from gesa.messages.times import LATEST, from_micros, now

ORIGIN_HEADER = "gesa-origin"

Subject = tuple[str | None, str | None, str | None]  # episode id, scope and domain
Headers = Sequence[tuple[str, bytes | None]]

# A forwarded event's first topic, partition, offset, index in its record, and record time.
_read_origin = msgspec.json.Decoder(tuple[str, int, int, int, int]).decode


class Record(Protocol):
    offset: int
    timestamp: int  # milliseconds
    key: bytes | None
    value: bytes | None
    headers: Headers


class LocalRecord(msgspec.Struct):
    """An input that was never in Kafka."""

    offset: int
    timestamp: int
    value: bytes | None
    key: bytes | None = None
    headers: Headers = ()


class Input(msgspec.Struct):
    """Consecutive records of one partition."""

    kind: InputKind
    topic: str
    partition: int
    records: Sequence[Record]


class IncomingEvent(msgspec.Struct, gc=False):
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
    owned: list[IncomingEvent] = []
    stray: list[IncomingEvent] = []
    rejects: list[tuple[Origin, Reject]] = []
    empty_records: int = 0
    unknown_fields: int = 0


def take_in(inputs: Sequence[Input], limits: Limits, modulus: int) -> Intake:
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


def make_reject(refusal: Refused, origin: Origin, record_time: int, subject: Subject) -> Reject:
    position = origin.topic, origin.partition, origin.offset, origin.item
    when = from_micros(record_time)
    return Reject(refusal.reason, str(refusal), *position, when, origin.original, False, None, *subject)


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


def subject_of(kind: InputKind, json: bytes, limits: Limits) -> Subject:
    """Whose event was refused, as far as that can be read, so that erasure can find the reject."""

    def text(value: Any) -> str | None:
        return str(value) if type(value) in (str, int) and len(str(value)) <= limits.name_bytes else None

    try:
        check_nesting(json, 200)
        fields = msgspec.json.decode(json, type=dict[str, Any])
    except ValueError:
        return None, None, None
    context = fields.get("context")
    domain = text(context.get("domain")) if isinstance(context, dict) else None
    id = fields.get("id") if kind == "action" else fields.get("episodeId", fields.get("episode_id"))
    return text(id), text(fields.get("scope")), domain and fold(domain)
