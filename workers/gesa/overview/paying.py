"""Is it paying?"""

from collections import defaultdict

import numpy as np

from gesa.evaluation.silence import Hearing, describe
from gesa.evaluation.uplift import summarise, uplift_of
from gesa.join.rows import ASSUMED, HAS_SUBJECT, HELD_OUT, IMPLIED_TIME, UNTIMED_OUTCOME, EpisodeRow, read_episode
from gesa.learning.silence import old_age
from gesa.messages.evaluations import SilenceReading
from gesa.messages.times import SECOND, to_micros
from gesa.overview.domain import CURRENT, FIGURES, HERE, IS_ASSUMED, Domain, Json, are_judged, figures, latest_rows

DELAY_EDGES = [0, 1, 10, 60, 600, 3600, 6 * 3600, 86_400, 7 * 86_400, 30 * 86_400]  # seconds

_HEARD = 2000  # outcomes
_IS_HELD_OUT = f"bitAnd(marks, {HELD_OUT}) != 0"
_IS_TIMED = f"bitAnd(marks, {ASSUMED + UNTIMED_OUTCOME}) = 0 AND bitAnd(implied, {IMPLIED_TIME}) = 0"
_TRIAL = np.dtype([("unit", "<u8"), ("reward", "<f8"), ("marks", "u1")])


def paying(domain: Domain) -> Json:
    """The uplift, how each source of actions has fared, and how long outcomes take."""
    rows = domain.rows(
        f"""SELECT if({_IS_HELD_OUT}, 'holdout', source) AS kind, {FIGURES}, countIf(state = 'pending'),
            countIf({IS_ASSUMED} AND state = 'complete'),
            sumMapIf([toUInt32(roundDown(greatest(observed - timestamp, 0) / {SECOND}, {DELAY_EDGES})) * 2 + success],
                [1], state = 'complete' AND {_IS_TIMED})
        {CURRENT} AND state != 'void' GROUP BY kind ORDER BY kind"""
    )
    delays = defaultdict[int, int](int)
    for key, count in (pair for row in rows for pair in zip(*row[7], strict=True)):
        delays[key] += count
    sources = {row[0]: figures(*row[1:5]) for row in rows if row[1]}
    complete = sum(row[1] for row in rows)
    return {
        "complete": complete,
        "pending": sum(row[5] for row in rows),
        "successes": sum(row[2] for row in rows),
        "assumed": sum(row[6] for row in rows),
        "sources": [{"source": source} | own for source, own in sources.items()],
        "delays": [{"from": at, "failures": delays[2 * at], "successes": delays[2 * at + 1]} for at in DELAY_EDGES],
        "untimed": complete - sum(delays.values()),
        "silence": _silence(domain),
        **_uplift(domain, set(sources)),
    }


def _silence(domain: Domain) -> SilenceReading:
    """Reads it as the learner does, from the latest outcomes."""
    (judged, names), hearing = are_judged(domain.settings), Hearing(domain.settings)
    is_answered = f"state = 'complete' AND NOT {IS_ASSUMED}"
    for body, implied in latest_rows(domain, _HEARD, f"{is_answered} AND {judged}", **names):
        episode = read_episode(body)
        assert episode.outcome
        times = to_micros(episode.timestamp), to_micros(episode.outcome.observed_at)
        hearing.add(
            EpisodeRow("", "", times[0], "", 0, "complete", observed=times[1], implied=implied), episode.outcome
        )
    [(newest,)] = domain.rows(f"SELECT max(if({is_answered}, observed, timestamp)) FROM $db.episodes WHERE {HERE}")
    is_old = f"timestamp <= {max(newest, hearing.newest) - round(old_age(hearing.news()) * SECOND)}"
    [(old, answered, silent, assumed)] = domain.rows(
        f"""SELECT countIf({is_old}), countIf({is_old} AND {is_answered}), countIf(NOT ({is_answered})),
            countIf({IS_ASSUMED}) {CURRENT} AND state != 'void' AND {judged}""",
        **names,
    )
    return describe(hearing.read((old, old - answered), silent, assumed), domain.settings)


def _uplift(domain: Domain, sources: set[str]) -> Json:
    """The same figure as `gesa evaluate` gives."""
    if "holdout" not in sources:
        return {"uplift": None, "summary": _what_is_missing(domain, "gesa_recommended" in sources)}
    weights, (judged, names) = domain.settings.reward_weights, are_judged(domain.settings)
    # Only a domain that weighs metrics has its bodies read.
    terms = [
        f"{weight!r} * JSONExtractFloat(body, 'outcome', 'metrics', {{metric{at}:String}})"
        for at, weight in enumerate(weights.values())
    ]
    sql = f"""SELECT unit, toFloat64({" + ".join(["reward", *terms])}), marks {CURRENT} AND state = 'complete'
        AND ({_IS_HELD_OUT} OR source = 'gesa_recommended') AND {judged} ORDER BY scope, domain, timestamp, id"""
    names |= {"scope": domain.scope, "domain": domain.name} | {f"metric{at}": name for at, name in enumerate(weights)}
    trial = np.frombuffer(domain.clickhouse.raw(sql, "RowBinary", names), _TRIAL)
    is_held_out, has_subject = (trial["marks"] & mark > 0 for mark in (HELD_OUT, HAS_SUBJECT))
    units = np.where(trial["unit"], trial["unit"] + (is_held_out & has_subject), np.arange(len(trial), dtype=np.uint64))
    uplift = uplift_of(units, trial["reward"], is_held_out)
    return {"uplift": uplift, "summary": summarise(uplift, "subject" if has_subject.any() else "decision")}


def _what_is_missing(domain: Domain, is_advised: bool) -> str:
    missing = [] if is_advised else ["no episode has followed advice: ask `recommend`, and send its `event` unchanged"]
    if domain.settings.apprentice:
        missing.append("the domain is in apprentice mode, which has no holdout")
    elif not domain.settings.holdout:
        missing.append("there is no holdout to compare with: set the domain's `holdout`, such as 0.05")
    else:
        missing.append("no held-out decision has its outcome yet")
    return f"It cannot be told yet, as {'; and '.join(missing)}."
