"""Sums and pages of the stored episodes, read from narrow columns so that they stay quick."""

from typing import Any

from xxhash import xxh3_64_intdigest

from gesa.messages.times import SECOND
from gesa.stores.clickhouse import ClickHouse

PAGE = 50
DELAY_EDGES = [0, 1, 10, 60, 600, 3600, 6 * 3600, 86_400, 7 * 86_400, 30 * 86_400]  # seconds

_HERE = "FROM $db.episodes FINAL WHERE scope = {scope:String} AND domain = {domain:String}"
_IN_SCOPE = "({everywhere:Bool} OR scope = {scope:String})"
_MOST_DOMAINS = 500


class Summaries:
    """A scope of None is every scope."""

    def __init__(self, clickhouse: ClickHouse) -> None:
        self._clickhouse = clickhouse

    def domains(self, scope: str | None) -> list[tuple[Any, ...]]:
        return self._clickhouse.rows(
            f"""SELECT scope, domain, countIf(state = 'complete') AS complete, countIf(state = 'pending')
            FROM $db.episodes FINAL WHERE {_IN_SCOPE} AND state != 'void'
            GROUP BY scope, domain ORDER BY complete DESC, scope, domain LIMIT {_MOST_DOMAINS}""",
            _within(scope),
        )

    def by_action(self, scope: str, domain: str) -> list[tuple[Any, ...]]:
        """Type, complete, pending, successes, mean reward, and the span of its timestamps; busiest first."""
        return self._clickhouse.rows(
            f"""SELECT action_type, countIf(state = 'complete') AS complete, countIf(state = 'pending'),
                countIf(success), avgIf(reward, state = 'complete'),
                minIf(timestamp, state = 'complete'), maxIf(timestamp, state = 'complete')
            {_HERE} AND state != 'void' GROUP BY action_type ORDER BY complete DESC, action_type""",
            {"scope": scope, "domain": domain},
        )

    def breakdown(self, scope: str, domain: str, types: list[str], start: int, width: int) -> list[tuple[Any, ...]]:
        """Episodes and summed reward by action (from 1; 0 is the others), period, source, delay and success."""
        return self._clickhouse.rows(
            f"""SELECT indexOf({{types:Array(UInt64)}}, xxh3(action_type)),
                intDiv(timestamp - {{start:Int64}}, {{width:Int64}}),
                source, roundDown(greatest(observed - timestamp, 0) / {SECOND}, {DELAY_EDGES}),
                success, count(), sum(reward)
            {_HERE} AND state = 'complete' GROUP BY ALL""",
            {"scope": scope, "domain": domain, "start": start, "width": width}
            | {"types": [xxh3_64_intdigest(type.encode()) for type in types]},
        )

    def episodes(self, scope: str, domain: str, state: str, before: tuple[int, str]) -> list[tuple[Any, ...]]:
        return self._clickhouse.rows(
            f"""SELECT id, timestamp, toString(state), action_type, reward, success, source,
                action_revision, outcome_revision
            {_HERE} AND state != 'void' AND ({{state:String}} = '' OR toString(state) = {{state:String}})
                AND (timestamp, id) < ({{time:Int64}}, {{id:String}})
            ORDER BY timestamp DESC, id DESC LIMIT {PAGE}""",
            {"scope": scope, "domain": domain, "state": state, "time": before[0], "id": before[1]},
        )

    def conversations(self, scope: str | None) -> list[tuple[Any, ...]]:
        return self._clickhouse.rows(
            f"""SELECT scope, conversation_id, max(timestamp) AS latest, count(), sum(length(trace_ids)),
                argMinIf(substringUTF8(goal, 1, 200), timestamp, goal != '')
            FROM $db.conversation_episodes FINAL WHERE {_IN_SCOPE}
            GROUP BY scope, conversation_id ORDER BY latest DESC LIMIT {PAGE}""",
            _within(scope),
        )

    def reject_counts(self, scope: str | None) -> list[tuple[Any, ...]]:
        sql = f"SELECT reason, count() FROM $db.rejects FINAL WHERE {_IN_SCOPE} GROUP BY reason ORDER BY reason"
        return self._clickhouse.rows(sql, _within(scope))

    def rejects(self, scope: str | None) -> list[tuple[Any, ...]]:
        return self._clickhouse.rows(
            f"""SELECT record_time, reason, message, topic, offset, toValidUTF8(substring(original, 1, 2000))
            FROM $db.rejects FINAL WHERE {_IN_SCOPE} ORDER BY record_time DESC, offset DESC LIMIT {PAGE}""",
            _within(scope),
        )


def _within(scope: str | None) -> dict[str, Any]:
    return {"everywhere": scope is None, "scope": scope or ""}
