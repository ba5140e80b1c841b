"""Sorts records of the turns topic into events and rejects."""

from collections.abc import Sequence
from functools import partial

import msgspec

from gesa.decoding.decode import in_any_case, read_turn
from gesa.decoding.envelopes import unwrap
from gesa.decoding.limits import Limits
from gesa.decoding.records import (
    Input,
    bound_scope_of,
    first_seen,
    make_reject,
    record_time,
    reject_if_too_large,
    subject_of,
)
from gesa.errors import Refused
from gesa.messages.events import fold
from gesa.messages.rejects import Origin, Reject
from gesa.messages.times import LATEST, now
from gesa.messages.turns import Control, Turn


class IncomingTurn(msgspec.Struct):
    """A readable turn or control event, with where it came from."""

    event: Turn | Control
    body: bytes
    record_time: int
    origin: Origin
    needs_scope: bool = False  # it is refused for that, unless the empty scope has its conversation

    def reject(self, refusal: Refused, scope: str, episode_id: str) -> tuple[Origin, Reject]:
        about = episode_id or None, scope or None, fold(self.event.domain) if isinstance(self.event, Turn) else None
        return self.origin, make_reject(refusal, self.origin, self.record_time, about)


def take_turns(inputs: Sequence[Input], limits: Limits) -> tuple[list[IncomingTurn], list[tuple[Origin, Reject]]]:
    """Decodes a batch into its turns and its rejects."""
    incoming_turns, rejects = [], []
    for source in inputs:
        for record in source.records:
            here = source.topic, source.partition, record.offset, 0, record_time(record)
            topic, partition, offset, first, time = first_seen(record.headers) or here
            time = time if 0 <= time <= LATEST else now()
            if too_large := reject_if_too_large(source, record, limits, time):
                rejects.append(too_large)
                continue
            bodies = [] if record.value is None else unwrap(record.value)
            for item, body in enumerate(bodies, first):
                original = record.value if len(bodies) == 1 and record.value else body
                origin = Origin(
                    topic, partition, offset, item, record.key, original, bound_scope=bound_scope_of(record)
                )
                json, event = in_any_case(body, partial(read_turn, limits=limits), Turn, Control)
                if isinstance(event, Refused):
                    rejects.append((origin, make_reject(event, origin, time, subject_of("turn", json, limits))))
                else:
                    incoming_turns.append(IncomingTurn(event, json, time, origin))
    return incoming_turns, rejects
