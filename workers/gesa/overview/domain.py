"""One domain's rows, and what the views of it share."""

from typing import Any, NamedTuple

from gesa.evaluation.estimators import mean_from, rate
from gesa.join.rows import ASSUMED
from gesa.messages.evaluations import Interval
from gesa.settings import DomainSettings
from gesa.stores.clickhouse import ClickHouse

Json = dict[str, Any]

PAGE = 50
_MOST_BYTES = 16_000_000
HERE = "scope = {scope:String} AND domain = {domain:String}"
CURRENT = f"FROM $db.episodes FINAL WHERE {HERE}"
IS_ASSUMED = f"bitAnd(marks, {ASSUMED}) != 0"
IN_SCOPE = "({everywhere:Bool} OR scope = {scope:String})"
# Count, successes, mean and standard deviation, of the complete episodes.
FIGURES = """countIf(state = 'complete') AS complete, countIf(success) AS successes,
    avgIf(reward, state = 'complete') AS average, stddevSampStableIf(reward, state = 'complete') AS deviation"""


class Domain(NamedTuple):
    """Of one scope."""

    clickhouse: ClickHouse
    scope: str
    name: str
    settings: DomainSettings

    def rows(self, sql: str, **parameters: Any) -> list[tuple[Any, ...]]:
        return self.clickhouse.rows(sql, {"scope": self.scope, "domain": self.name} | parameters)


def latest_rows(domain: Domain, count: int, where: str = "true", **parameters: Any) -> list[tuple[Any, ...]]:
    """Returns `body` and `implied` of complete episodes, newest first. FINAL reads its whole range, so that is cut."""
    sql = f"""SELECT timestamp FROM $db.episodes WHERE {HERE} AND state = 'complete' AND {where}
        ORDER BY scope DESC, domain DESC, timestamp DESC LIMIT {count}, 1"""
    since = next((time for (time,) in domain.rows(sql, **parameters)), -(2**63))
    return domain.rows(
        f"""SELECT body, implied {CURRENT} AND state = 'complete' AND {where} AND timestamp >= {since}
        ORDER BY timestamp DESC LIMIT {count}
        SETTINGS max_result_bytes = {_MOST_BYTES}, result_overflow_mode = 'break', max_block_size = 1024""",
        **parameters,
    )


def are_judged(settings: DomainSettings) -> tuple[str, Json]:
    """Returns a condition that holds of the rows which the settings do not set aside, and its parameters."""
    conditions, parameters = ["true"], {}
    for at, each in enumerate(settings.exclude):
        during = f"timestamp >= {each.span[0]} AND timestamp < {each.span[1]}"
        conditions.append(f"NOT ({during} AND match(action_type, {{excluded{at}:String}}))")
        parameters[f"excluded{at}"] = each.pattern
    if bounds := settings.reward_range:
        conditions.append(f"(state != 'complete' OR {IS_ASSUMED} OR reward BETWEEN {bounds[0]!r} AND {bounds[1]!r})")
    return " AND ".join(conditions), parameters


def within(scope: str | None) -> Json:
    """The parameters of IN_SCOPE. None is every scope."""
    return {"everywhere": scope is None, "scope": scope or ""}


def figures(complete: int, successes: int, average: float, deviation: float) -> Json:
    """Of FIGURES, with 95% intervals."""
    if not complete:
        return {"episodes": 0, "success": None, "reward": None}
    success = rate(successes, complete)
    return {"episodes": complete, "success": success, "reward": reward_of(complete, successes, average, deviation)}


def reward_of(count: int, successes: int, average: float, deviation: float) -> Interval:
    """Rewards that are just the successes take their interval, which has a width even where all are alike."""
    is_binary = abs(average * count - successes) < 1e-6 and (
        count < 2 or deviation**2 <= 0.25 * count / (count - 1) + 1e-9
    )
    return rate(successes, count) if is_binary else mean_from(count, average, deviation)
