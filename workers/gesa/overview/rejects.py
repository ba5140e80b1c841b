"""The dashboard's views of refused events and their causes."""

from typing import NamedTuple

from gesa.decoding.limits import check_size
from gesa.messages.times import from_micros
from gesa.overview.domain import IN_SCOPE, PAGE, Json, within
from gesa.stores.clickhouse import ClickHouse

_SHOWN_BYTES = 2000
_MOST_CAUSES, _MOST_WORDS = 200, 200
_NAMES = ["timestamp", "reason", "message", "scope", "topic", "partition", "offset", "address", "episodeId"]
_NAMES += ["original", "leftOut", "truncated"]
_SEARCHED = "toValidUTF8(concat(message, ' ', episode_id, ' ', original))"
# A cause is a message without the value that it quotes, so that rejects of one kind are grouped together.
_CAUSE = r"""leftUTF8(replaceRegexpAll(replaceRegexpOne(message, '(?s) is .*?; expected', ' is …; expected'),
    '(?s)(, got|, as stored for) .*|\\b\\d[\\d,]*', '…'), 160)"""


class Search(NamedTuple):
    """The filters on rejects. An empty string filters nothing. Each word is sought in the message, id and event."""

    reason: str = ""
    cause: str = ""
    words: str = ""
    address: str = ""  # selects one reject, which is then returned unshortened


def rejects(clickhouse: ClickHouse, scope: str | None, search: Search, start: int) -> Json:
    """Returns a page of rejects, newest first."""
    check_size("the search", len(words := search.words.split()), _MOST_WORDS, "words")
    place, shown = "topic, partition, offset, item, digest", 2**31 if search.address else _SHOWN_BYTES
    address = (
        f"lower(hex(xxh3(concatWithSeparator('/', {', '.join(f'toString({each})' for each in place.split(', '))}))))"
    )
    conditions = {
        "reason": "reason = {reason:String}",
        "cause": f"{_CAUSE} = {{cause:String}}",
        "words": f"NOT has(multiSearchAllPositionsCaseInsensitiveUTF8({_SEARCHED}, {{words:Array(String)}}), 0)",
        "address": f"{address} = {{address:String}}",
    }
    where = " AND ".join([IN_SCOPE, *(sql for name, sql in conditions.items() if getattr(search, name))])
    rows = clickhouse.rows(
        f"""SELECT record_time, reason, message, scope, topic, partition, offset, {address}, episode_id,
            toValidUTF8(left(original, {shown})), greatest(length(original) - {shown}, 0), truncated
        FROM $db.rejects WHERE {IN_SCOPE} AND ({place}) IN (SELECT {place} FROM $db.rejects FINAL WHERE {where}
            ORDER BY record_time DESC, offset DESC, digest LIMIT {start}, {PAGE + 1})
        ORDER BY record_time DESC, offset DESC, digest LIMIT 1 BY {place}""",
        within(scope) | search._asdict() | {"words": words},
    )
    listed = [dict(zip(_NAMES, row, strict=True)) | {"timestamp": from_micros(row[0])} for row in rows[:PAGE]]
    return {"rejects": listed, "next": start + PAGE if len(rows) > PAGE else None}


def causes(clickhouse: ClickHouse, scope: str | None) -> list[Json]:
    """Returns the commonest causes of rejects, each with its count and its latest time."""
    rows = clickhouse.rows(
        f"""SELECT topic, reason, {_CAUSE} AS cause, sum(records) AS total, max(latest)
        FROM (SELECT topic, reason, message, count() AS records, max(record_time) AS latest
            FROM $db.rejects FINAL WHERE {IN_SCOPE} GROUP BY topic, reason, message)
        GROUP BY topic, reason, cause ORDER BY total DESC, topic, cause LIMIT {_MOST_CAUSES}""",
        within(scope),
    )
    names = "topic", "reason", "cause", "records", "latest"
    return [dict(zip(names, row, strict=True)) | {"latest": from_micros(row[4])} for row in rows]
