"""Finding, marking and deleting what is erased. Deletions name no user's text, as ClickHouse keeps their SQL."""

import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal

from xxhash import xxh3_64_intdigest

from gesa.errors import StoreError
from gesa.model import times
from gesa.model.base import encode
from gesa.model.conversation_rows import ConversationKey
from gesa.model.erasures import Erasure, Target
from gesa.stores.clickhouse import ClickHouse

Kind = Literal["conversation", "reject"]
Step = Literal["marked", "deleting", "deleted"]

_ANY_SCOPE = "*"
_AT_ONCE = 4000
_CLEANUP_SECONDS = 120
_ERASURES = {"id": "String", "step": "Enum8('marked' = 0, 'deleting' = 1, 'deleted' = 2)", "kind": "String"}
_ERASURES |= {
    "subject": "String",
    "episodes": "UInt64",
    "conversations": "UInt64",
    "rejects": "UInt64",
    "time": "Int64",
}

_EPISODE_IDS = "(SELECT id FROM $db.events WHERE kind = 'erased')"
_CONVERSATION = """xxh3(concat(toString(length(scope)), ':', scope, conversation_id))
    IN (SELECT digest FROM $db.tombstones WHERE kind = 'conversation')"""
# `events` and `traces` come last: the hot tier's keys are found from them, also when an erasure is taken up again.
_DOOMED = {
    "episodes": f"id IN {_EPISODE_IDS}",
    "deadlines": f"id IN {_EPISODE_IDS}",
    "rejects": "digest IN (SELECT digest FROM $db.tombstones WHERE kind = 'reject')",
    "conversation_episodes": f"episode_id IN {_EPISODE_IDS}",
    "conversations": _CONVERSATION,
    "traces": _CONVERSATION,
    "events": f"kind != 'erased' AND id IN {_EPISODE_IDS}",
}
_WITHIN = {
    "episode": "({anywhere:Bool} OR scope = {scope:String}) AND $id = {name:String}",
    "domain": "scope = {scope:String} AND domain = {name:String}",
    "scope": "scope = {scope:String}",
    "conversation": "scope = {scope:String} AND conversation_id = {name:String}",
}


def conversation_digest(scope: str | None, conversation_id: str) -> int:
    """With no scope, it stands for the control events that name none."""
    prefix = _ANY_SCOPE if scope is None else f"{len(scope.encode())}:{scope}"
    return xxh3_64_intdigest(f"{prefix}{conversation_id}".encode())


class ErasureStore:
    def __init__(self, clickhouse: ClickHouse) -> None:
        self._clickhouse = clickhouse

    def marked(self, kind: Kind, digests: Collection[int]) -> set[int]:
        sql = "SELECT digest FROM $db.tombstones WHERE kind = {kind:String} AND digest IN {digests:Array(UInt64)}"
        wanted = sorted(digests)
        return {
            digest
            for start in range(0, len(wanted), _AT_ONCE)
            for (digest,) in self._clickhouse.rows(sql, {"kind": kind, "digests": wanted[start : start + _AT_ONCE]})
        }

    def mark(self, kind: Kind, digests: Iterable[int]) -> None:
        types = {"kind": "Enum8('conversation' = 0, 'reject' = 1)", "digest": "UInt64"}
        self._clickhouse.insert("tombstones", types, [(kind, digest) for digest in digests])

    def episodes(self, target: Target) -> list[tuple[str, str]]:
        """Scope and id of those whose action is stored."""
        if target.kind == "conversation":
            return []
        where = _WITHIN[target.kind].replace("$id", "id")
        return self._find(f"SELECT scope, id FROM $db.episodes FINAL WHERE {where} AND state != 'void'", target)

    def stitched(self, target: Target) -> list[tuple[str, str, str]]:
        """Scope, conversation and id of the episodes of conversations, open ones too."""
        where = _WITHIN[target.kind].replace("$id", "episode_id")
        sql = f"SELECT scope, conversation_id, episode_id FROM $db.conversation_episodes FINAL WHERE {where}"
        return self._find(sql, target)

    def conversations(self, target: Target) -> list[ConversationKey]:
        if target.kind not in ("conversation", "scope"):
            return []
        return self._find(
            f"SELECT DISTINCT scope, conversation_id FROM $db.traces WHERE {_WITHIN[target.kind]}", target
        )

    def rejects(self, target: Target, episode_ids: Collection[str], conversation_ids: Collection[str]) -> set[int]:
        """Their digests. One whose subject could not be read counts if it has the name as its key or in quotes."""
        mentions = "position(original, {quoted:String}) > 0"
        unread = "episode_id = '' AND scope = '' AND domain = ''"
        own = {
            "episode": f"{_WITHIN['episode'].replace('$id', 'episode_id')} OR {unread} AND {mentions}",
            "conversation": f"endsWith(topic, '.turns') AND scope IN ('', {{scope:String}}) AND {mentions}",
            "domain": _WITHIN["domain"],
            "scope": f"{_WITHIN['scope']} OR {unread} AND {mentions}",
        }[target.kind]
        sql = f"SELECT digest, {own}, episode_id, key, endsWith(topic, '.turns'), scope FROM $db.rejects"
        digests = set()
        for digest, named, id, key, is_turn, scope in self._find(sql, target):
            keyed = not id and key.decode(errors="replace") in (conversation_ids if is_turn else episode_ids)
            if named or ((id in episode_ids or keyed) and (not scope or target.scope in (None, scope))):
                digests.add(digest)
        return digests

    def doomed_slots(self) -> Iterator[Sequence[int]]:
        """Of the erased episodes whose events are still stored."""
        found = self._clickhouse.select(f"SELECT DISTINCT slot FROM $db.events WHERE {_DOOMED['events']}", patient=True)
        slots = found[0] if found else ()
        return (slots[start : start + _AT_ONCE] for start in range(0, len(slots), _AT_ONCE))

    def doomed_versions(self) -> list[tuple[str, int]]:
        """Id and version of the erased episodes that are still stored, maybe without their events."""
        return self._clickhouse.rows(f"SELECT id, version FROM $db.episodes WHERE {_DOOMED['episodes']}", patient=True)

    def doomed_links(self) -> list[int]:
        rows = self._clickhouse.rows(f"SELECT link FROM $db.traces WHERE {_DOOMED['traces']}", patient=True)
        return [link for (link,) in rows]

    def doomed_tables(self) -> list[str]:
        return [
            table
            for table, doomed in _DOOMED.items()
            if self._clickhouse.rows(f"SELECT 1 FROM $db.{table} WHERE {doomed} LIMIT 1", patient=True)
        ]

    def delete(self, tables: Sequence[str]) -> None:
        """A mutation rewrites the parts, where a lightweight DELETE would only mask the rows."""
        clickhouse = self._clickhouse
        if clickhouse.cluster:
            for table in "events", "tombstones":  # so that every replica deletes the same rows
                clickhouse.command(f"SYSTEM SYNC REPLICA ON CLUSTER `{clickhouse.cluster}` $db.{table}")
        for table in tables:
            clickhouse.command(
                f"""ALTER TABLE $db.{table} DELETE WHERE {_DOOMED[table]}
                SETTINGS mutations_sync = 2, allow_nondeterministic_mutations = 1"""
            )

    def await_cleanup(self) -> bool:
        """Whether the parts that have been replaced by now left the disk in time."""
        sql = "SELECT table, name FROM system.parts WHERE database = {name:String} AND NOT active"
        deadline = time.monotonic() + _CLEANUP_SECONDS
        replaced = set(self._clickhouse.rows(sql, {"name": self._clickhouse.name}))
        while replaced and time.monotonic() < deadline:
            for table in {table for table, _ in replaced}:
                with suppress(StoreError):  # a user without the right waits for the next round, minutes away
                    self._clickhouse.command(f"SYSTEM START CLEANUP $db.`{table}`")
            time.sleep(0.25)
            replaced &= set(self._clickhouse.rows(sql, {"name": self._clickhouse.name}))
        return not replaced

    def note(self, erasure: Erasure, step: Step) -> None:
        counts = erasure.episodes, erasure.conversations, erasure.rejects
        row = erasure.id, step, erasure.kind, erasure.subject, *counts, times.now()
        self._clickhouse.insert("erasures", _ERASURES, [row])

    def deleting_since(self, moment: int) -> bool:
        sql = "SELECT 1 FROM $db.erasures WHERE step != 'marked' AND time > {moment:Int64} LIMIT 1"
        return bool(self._clickhouse.rows(sql, {"moment": moment}))

    def history(self) -> list[Erasure]:
        """Oldest first."""
        rows = self._clickhouse.rows(
            """SELECT id, any(kind), any(subject), max(episodes), max(conversations), max(rejects), min(time) AS began,
                argMax(step, time) = 'deleted'
            FROM $db.erasures GROUP BY id ORDER BY began"""
        )
        return [
            Erasure(id, kind, subject, episodes, conversations, rejects, times.from_micros(began), bool(finished))
            for id, kind, subject, episodes, conversations, rejects, began, finished in rows
        ]

    def _find(self, sql: str, target: Target) -> list[tuple[Any, ...]]:
        names = {"name": target.name, "quoted": encode(target.name).decode()}
        within = {
            "scope": target.name if target.kind == "scope" else target.scope or "",
            "anywhere": target.scope is None,
        }
        return self._clickhouse.rows(sql, names | within, patient=True)
