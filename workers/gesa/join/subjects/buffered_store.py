"""The subjects' tables for embedded mode, whose writes wait in memory."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from gesa.join.stored_keys import StoredKeys
from gesa.join.subjects.store import SubjectStore
from gesa.join.subjects.timelines import Claim, Placed, Span, SubjectAction
from gesa.stores.clickhouse import ClickHouse


class BufferedSubjectStore(SubjectStore):
    """Reads see the waiting rows. `flush` must write them, and then call `clear`."""

    def __init__(self, clickhouse: ClickHouse, flush: Callable[[], None]) -> None:
        super().__init__(clickhouse)
        self._flush = flush
        self._actions: dict[int, list[SubjectAction]] = {}
        self._claims: dict[int, list[Claim]] = {}
        self._has_corrections = False
        self._with_actions = StoredKeys(clickhouse, "subject_actions", "subject")
        self._with_claims = StoredKeys(clickhouse, "subject_outcomes", "subject")

    def waiting(self) -> tuple[list[SubjectAction], list[Claim]]:
        actions = [row for rows in self._actions.values() for row in rows]
        return actions, [row for rows in self._claims.values() for row in rows]

    def clear(self) -> None:
        self._with_actions.add(self._actions)
        self._with_claims.add(self._claims)
        self._actions, self._claims, self._has_corrections = {}, {}, False

    def add_actions(self, rows: Sequence[SubjectAction]) -> None:
        for row in rows:
            self._actions.setdefault(row.subject, []).append(row)
            self._has_corrections |= row.rank > 2

    def add_claims(self, rows: Sequence[Claim]) -> None:
        for row in rows:
            self._claims.setdefault(row.subject, []).append(row)

    def actions(self, spans: Mapping[int, Span], window: int) -> Iterator[Placed]:
        if self._has_corrections:  # only the table knows what they outrank
            self._flush()
        yield from super().actions({subject: spans[subject] for subject in self._with_actions.among(spans)}, window)
        yield from (row.placed for subject in spans for row in self._actions.get(subject, ()))

    def claims(self, spans: Mapping[int, Span], window: int) -> list[Claim]:
        stored = super().claims({subject: spans[subject] for subject in self._with_claims.among(spans)}, window)
        return stored + [row for subject in spans for row in self._claims.get(subject, ())]

    def outcomes_between(self, first_slot: int, last_slot: int) -> list[tuple[int, int, str]]:
        self._flush()
        return super().outcomes_between(first_slot, last_slot)
