"""Compares what producers had acknowledged with ClickHouse, the output topics and query answers.

It uses nothing of gesa: it joins the ledger itself, and reads with librdkafka and plain SQL.
"""

import json
import math
import uuid
from collections import Counter
from contextlib import suppress

from tests.faults import shoppers, tenants
from tests.faults.traffic import WATCHED_DOMAINS, key_of
from tests.support.waiting import eventually

_CHECKED_ELSEWHERE = shoppers.MARK, tenants.MARK


def expected_episode(action, outcome):
    return {
        "id": action["id"],
        "timestamp": action["timestamp"],
        "sessionId": action["id"],
        "context": action["context"] | {"driftSign": "positive"},
        "action": action["action"] | {"source": "manual"},
        "baseWeight": 1,
        "actionRevision": action["revision"],
        "outcomeRevision": outcome["revision"],
        "outcome": {name: value for name, value in outcome.items() if name != "scope"}
        | {"success": outcome["reward"] > 0},
    } | {
        name: action[name] for name, default in (("revision", 1), ("scope", "")) if action.get(name, default) != default
    }


class Checker:
    def __init__(self, installation, ledger):
        self._installation = installation
        self._ledger = ledger
        self._actions, self._outcomes = dict(ledger.halves["actions"]), dict(ledger.halves["outcomes"])
        self._current = {id: (max(held), max(self._outcomes.get(id, [0]))) for id, held in self._actions.items()}
        self._found = Counter()

    def violations(self):
        """How often each promise was broken; empty if none was. Call it once the join has committed everything."""
        self._found["refused by Kafka"] = len(self._ledger.failures)
        self._check_events()
        self._check_episodes()
        self._check_published()
        self._check_rejects()
        self._check_losses()
        eventually(lambda: not self._unanswered(self._ledger.queries))
        self._found["queries unanswered"] = len(self._unanswered(self._ledger.queries))
        eventually(lambda: not self._wrong_answers(), 10)  # the query worker follows the join by a moment
        self._found["answers wrong"] = self._wrong_answers()
        return dict(+self._found)

    def _episode(self, id, action_revision, outcome_revision):
        action = self._actions.get(id, {}).get(action_revision)
        outcome = self._outcomes.get(id, {}).get(outcome_revision)
        return action and outcome and expected_episode(action, outcome)

    def _rows(self, sql, key):
        for shard in range(8):
            sharded = f"{sql} AND cityHash64({key}) % 8 = {shard}"
            sharded += "".join(f" AND toString({key}) NOT LIKE '{mark}%'" for mark in _CHECKED_ELSEWHERE)
            yield from self._installation.clickhouse.query(sharded).result_rows

    def _compare(self, what, expected, found):
        counted = Counter(found)
        self._found[f"{what} lost"] = len(expected - counted.keys())
        self._found[f"{what} invented"] = len(counted.keys() - expected)
        return sum(counted.values()) - len(counted)

    def _check_events(self):
        stored = []
        for kind, revision, body in self._rows("SELECT kind, revision, body FROM events WHERE kind < 'erased'", "id"):
            id = key_of(json.loads(body))
            stored.append((id, kind + "s", revision))
            self._found["events altered"] += json.loads(body) != self._ledger.halves[kind + "s"].get(id, {}).get(
                revision
            )
        halves = self._ledger.halves
        expected = {(id, name, r) for name in halves for id in halves[name] for r in halves[name][id]}
        self._compare("events", expected, stored)
        if lost := expected.difference(stored):
            self._found["events lost before Kafka's log"] = len(lost.difference(self._logged()))

    def _logged(self):
        for name in self._ledger.halves:
            for record in self._installation.records(name):
                with suppress(ValueError, TypeError, AttributeError):  # rubbish
                    yield key_of(json.loads(record.value())), name, json.loads(record.value())["revision"]

    def _check_episodes(self):
        stored = []
        sql = "SELECT (scope, id), action_revision, outcome_revision, body FROM episodes FINAL WHERE state != 'void'"
        for *key, body in self._rows(sql, "id"):
            stored.append(tuple(key))
            self._found["episodes altered"] += (json.loads(body) if body else None) != self._episode(*key)
        expected = {(id, *revisions) for id, revisions in self._current.items()}
        self._found["episodes counted twice"] = self._compare("episodes", expected, stored)

    def _check_published(self):
        unpublished = {(id, *revisions) for id, revisions in self._current.items() if revisions[1]}
        for record in self._installation.records("episodes"):
            if record.key().decode().startswith(_CHECKED_ELSEWHERE):
                continue
            episode = json.loads(record.value())
            key = (
                (episode.get("scope", ""), record.key().decode()),
                episode["actionRevision"],
                episode["outcomeRevision"],
            )
            unpublished.discard(key)
            self._found["published episodes altered"] += episode != self._episode(*key)
        self._found["episodes unpublished"] = len(unpublished)

    def _check_rejects(self):
        expected = {(*position, reason) for position, reason in self._ledger.rejects.items()}
        stored = self._rows("SELECT topic, partition, offset, reason FROM rejects FINAL WHERE 1", "offset")
        self._found["rejects counted twice"] = self._compare("rejects", expected, map(tuple, stored))
        published = [(r["topic"], r["partition"], r["offset"], r["reason"]) for r in self._installation.read("rejects")]
        self._compare("published rejects", expected, published)

    def _check_losses(self):
        sql = "SELECT topic, sum(records) FROM losses FINAL WHERE cause = 'retention' AND offset > 0 GROUP BY topic"
        self._found["losses misreported"] = (
            dict(self._installation.clickhouse.query(sql).result_rows) != self._ledger.deleted
        )

    def _replies(self):
        replies = self._installation.read("answers") + self._installation.read("recommendations")
        return {reply["queryId"]: reply for reply in replies if "error" not in reply}

    def _unanswered(self, ids):
        return set(ids) - self._replies().keys()

    def _wrong_answers(self):
        sample = sorted(self._current)[:20] + sorted(self._current)[-10:]
        queries = [{"kind": "get", "scope": scope, "episodeId": id} for scope, id in sample]
        for domain in WATCHED_DOMAINS:
            queries.append({"kind": "retrieve", "context": {"domain": domain}, "limit": 1000})
            queries.append({"kind": "recommend", "context": {"domain": domain}, "candidates": list("abc")})
        ids = [uuid.uuid4().hex for _ in queries]
        self._installation.send("queries", *(query | {"id": id} for query, id in zip(queries, ids, strict=True)))
        if not eventually(lambda: not self._unanswered(ids)):
            return len(ids)
        replies = iter(map(self._replies().get, ids))

        wrong = 0
        for id in sample:
            reply, episode = next(replies), self._episode(id, *self._current[id])
            wrong += reply.get("episode") != episode if episode else reply["status"] != "pending"
        for domain in WATCHED_DOMAINS:
            here = [
                (id, a, o)
                for id, (a, o) in self._current.items()
                if self._actions[id][a]["context"]["domain"] == domain and not id[0]
            ]
            complete = sorted(
                (self._episode(*key) for key in sorted(here) if key[2]), key=lambda e: e["timestamp"], reverse=True
            )
            wrong += [match["episode"] for match in next(replies)["matches"]] != complete
            advice = next(replies)
            wrong += not math.isclose(advice["temperature"], 100 * 0.95 ** max(0, len(complete) - 20))
            wrong += sum(each["pending"] for each in advice["alternativesConsidered"]) != len(here) - len(complete)
        return wrong
