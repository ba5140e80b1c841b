"""The queries that wait for their domains to be loaded, or for a failing store, while others are answered."""

from collections.abc import Iterable
from typing import NamedTuple

from aiokafka import TopicPartition

from gesa.agents.faust_internals import Inbox
from gesa.decoding.records import Record
from gesa.query.domain_cache import DomainKey

_MOST_RECORDS = 20_000
_MOST_BYTES = 64_000_000


class Received(NamedTuple):
    """A record, the assignment under which it was fetched, and until when it may wait for a failing store."""

    partition: TopicPartition
    record: Record
    assignment: object
    deadline: float


class Deferred:
    """No offset is committed past them. After a rebalance they are dropped, as they will be fetched again."""

    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._by_domain: dict[DomainKey, dict[tuple[TopicPartition, int], Received]] = {}
        self._domains: dict[tuple[TopicPartition, int], DomainKey] = {}
        self._nbytes = 0
        self._assignment: object = None
        inbox.unfinished = self._first_offsets

    @property
    def full(self) -> bool:
        self._drop_revoked()
        return len(self._domains) > _MOST_RECORDS or self._nbytes > _MOST_BYTES

    def by_domain(self) -> list[list[Received]]:
        self._drop_revoked()
        return [list(waiting.values()) for waiting in self._by_domain.values()]

    def add(self, received: Received, domain: DomainKey) -> None:
        self._drop_revoked()
        if received.assignment is self._assignment and self._domains.get(place := _place(received)) != domain:
            self.remove([received])
            self._by_domain.setdefault(domain, {})[place] = received
            self._domains[place] = domain
            self._nbytes += len(received.record.value or b"")

    def remove(self, answered: Iterable[Received]) -> None:
        for received in answered:
            if received.assignment is self._assignment and (domain := self._domains.pop(_place(received), None)):
                del self._by_domain[domain][_place(received)]
                self._nbytes -= len(received.record.value or b"")
                if not self._by_domain[domain]:
                    del self._by_domain[domain]

    def _first_offsets(self) -> dict[TopicPartition, int]:
        self._drop_revoked()
        return dict(sorted(self._domains, reverse=True))

    def _drop_revoked(self) -> None:
        if (assignment := self._inbox.assignment) is not self._assignment:
            self._assignment, self._by_domain, self._domains, self._nbytes = assignment, {}, {}, 0


def _place(received: Received) -> tuple[TopicPartition, int]:
    return received.partition, received.record.offset
