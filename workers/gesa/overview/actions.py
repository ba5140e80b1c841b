"""How each action has fared, in all and over time, and when that changed."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from gesa.messages.times import from_micros
from gesa.overview.domain import CURRENT, FIGURES, HERE, Domain, Json, figures

ORDERS = {
    "type": "action_type",
    "episodes": "complete",
    "pending": "pending",
    "success": "successes / complete",
    "reward": "average",
}
ACTIONS_PAGE = 250

_PERIODS = 24
_DRAWN = 6
_FENCE = 3  # times the span of the middle four fifths, beyond which a time is off the chart
_CLEAR = 4  # standard errors, which allows for trying every cut of every action
_LEAST = 20  # episodes on each side of a change
_MOST_CHANGES = 8


def actions(domain: Domain, order: str, is_ascending: bool, start: int) -> Json:
    """A page of them."""
    rows = domain.rows(
        f"""SELECT action_type, {FIGURES}, countIf(state = 'pending') AS pending, count() OVER ()
        {CURRENT} AND state != 'void' GROUP BY action_type
        ORDER BY {ORDERS[order]} {"ASC" if is_ascending else "DESC"}, action_type LIMIT {start}, {ACTIONS_PAGE}"""
    )
    listed = [{"type": row[0], "pending": row[5]} | figures(*row[1:5]) for row in rows]
    return {"actions": listed, "total": rows[0][6] if rows else 0, "page": ACTIONS_PAGE}


def history(domain: Domain) -> Json:
    """The busiest actions' mean reward by period, and its clear changes."""
    # These two are only for the layout, so they spare themselves FINAL.
    stored = f"FROM $db.episodes WHERE {HERE} AND state = 'complete'"
    busiest = domain.rows(f"SELECT action_type {stored} GROUP BY 1 ORDER BY count() DESC, 1 LIMIT {_DRAWN}")
    if not (types := [type for (type,) in busiest]):
        return {"series": [], "changes": [], "offChart": 0}
    [(start, end)] = domain.rows(
        f"""WITH (SELECT quantilesDeterministic(0.1, 0.9)(timestamp, toUInt64(timestamp)) {stored}) AS middle,
            {_FENCE} * (middle[2] - middle[1]) + 86400e6 AS fence
        SELECT min(timestamp), max(timestamp) {stored} AND timestamp BETWEEN middle[1] - fence AND middle[2] + fence"""
    )
    width, sums, off_chart = (end - start) // _PERIODS + 1, defaultdict[str, NDArray[np.float64]](_no_sums), 0
    for number, period, count, average, variance in domain.rows(
        f"""SELECT indexOf({{types:Array(UInt64)}}, xxh3(action_type)),
            if(timestamp BETWEEN {start} AND {end}, intDiv(timestamp - ({start}), {width}), -1),
            count(), avg(reward), varPopStable(reward)
        {CURRENT} AND state = 'complete' GROUP BY 1, 2""",
        types=[xxh3_64_intdigest(type.encode()) for type in types],
    ):
        if period < 0:
            off_chart += count
        elif number:
            sums[types[number - 1]][period] = count, count * average, count * (variance + average * average)

    def time_of(period: float) -> object:
        return from_micros(min(start + int(period * width), end))

    def points(own: NDArray[np.float64]) -> list[Json]:
        return [
            {"timestamp": time_of(period + 0.5), "episodes": int(count), "reward": total / count}
            for period, (count, total, _) in enumerate(own.tolist())
            if count
        ]

    with np.errstate(all="ignore"):
        changes = sorted(((*each, type) for type in types for each in _changes(sums[type], 0)), reverse=True)
    return {
        "series": [{"type": type, "points": points(sums[type])} for type in types],
        "changes": [
            {"type": type, "timestamp": time_of(period), "before": before, "after": after}
            for _, period, before, after, type in sorted(changes[:_MOST_CHANGES], key=lambda each: -each[1])
        ],
        "offChart": off_chart,
    }


def _no_sums() -> NDArray[np.float64]:
    return np.zeros((_PERIODS, 3))


def _changes(sums: NDArray[np.float64], first: int) -> Iterator[tuple[float, int, float, float]]:
    """By binary segmentation of each period's count, sum and sum of squares: strength, period, and the two means."""
    best: tuple[float, int, float, float] = 0.0, 0, 0.0, 0.0
    for cut in range(1, len(sums)):
        (n, total, squares), (m, later, later_squares) = sums[:cut].sum(axis=0), sums[cut:].sum(axis=0)
        if min(n, m) >= _LEAST and sums[cut][0]:
            variance = (squares + later_squares - (total + later) ** 2 / (n + m)) / (n + m)
            if variance > 1e-9 * (squares + later_squares) / (n + m):
                strength = abs(later / m - total / n) / math.sqrt(variance * (1 / n + 1 / m))
                best = max(best, (float(strength), cut, float(total / n), float(later / m)))
    if best[0] > _CLEAR:
        yield best[0], first + best[1], best[2], best[3]
        yield from _changes(sums[: best[1]], first)
        yield from _changes(sums[best[1] :], first + best[1])
