"""What a fact costs to take in, and what features add to a decision, with 10M facts of 1M subjects stored."""

import itertools
import json
import time
import uuid
from datetime import UTC, datetime

import numpy as np
import psutil

from benchmarks.drains import drain
from benchmarks.harness import installation_on, print_table, progress, spread
from benchmarks.rules import history
from benchmarks.workload import Workload, make_producer
from tests.support.subscriptions import CANDIDATES, Subscribers
from tests.support.waiting import until

_QUERIES, _LONG, _AT_ONCE = 4000, 100_000, 1_000_000
_NAMES = ["account", *["ticket"] * 5, *["payment"] * 4]
_FEATURES = {
    "tier": {"fact": "account", "take": "last", "value": "plan"},
    "complaints": {"fact": "ticket", "take": "count", "within": "30d"},
    "spent": {"fact": "payment", "take": "sum", "value": "amount", "within": "90d"},
    "messages": {"actions": ["reminder", "discount-*"], "take": "count", "within": "7d"},
    "days_since_call": {"actions": ["call"], "take": "days_since"},
}
# Each subject has ten facts in the last hundred days.
_STORED = f"""WITH xxh3(number) AS hash, xxh3(concat('c', toString(intDiv(number, 10)))) AS whose,
    {_NAMES}[number % 10 + 1] AS kind, {{now:Int64}} - toInt64(hash % 8640000000000) AS moment,
    '{{"plan":"pro","amount":12.5}}' AS json, toInt64(-9223372036854775807) - 1 AS always"""
_INSERTS = [
    f"""INSERT INTO facts (slot, revision, identity, subject, time, changed, digest, scope_key, name, body) {_STORED}
    SELECT bitShiftLeft(toUInt64(hash % 8), 48) + bitShiftRight(hash, 16), 1, hash, whose, moment, always, hash,
        xxh3(''), kind, concat('{{"id":"', hex(hash), '","values":', json, '}}')
    FROM numbers({{first:UInt64}}, {{size:UInt64}})""",
    f"""INSERT INTO subject_facts {_STORED} SELECT xxh3(''), whose, kind, hex(hash), 1, moment, always, 0, json, hash
    FROM numbers({{first:UInt64}}, {{size:UInt64}})""",
]


def measure(stack, options):
    dice, subjects = np.random.default_rng(0), options.history // 10
    with installation_on(stack) as installation:
        progress(f"storing {options.history:,} facts")
        for first, sql in itertools.product(range(0, options.history, _AT_ONCE), _INSERTS):
            bound = {"now": int(time.time() * 1e6), "first": first, "size": min(_AT_ONCE, options.history - first)}
            installation.clickhouse.command(sql, bound)
        joiner = installation.start("join", env={"GESA_SESSION_TIMEOUT": "60"})
        _measure_intake(
            stack, installation, joiner, options, lambda: dice.integers(_QUERIES, subjects, options.episodes)
        )
        _measure_decisions(stack, installation, options, dice)


def _send(installation, subjects):
    producer, now = make_producer(installation, well_keyed=True), time.time()
    for at, subject in enumerate(subjects):
        fact = {"id": uuid.uuid4().hex, "subject": f"c{subject}", "name": _NAMES[at % 10]}
        fact["timestamp"] = datetime.fromtimestamp(now - at * 7919 % 8_640_000, UTC).isoformat()
        fact["values"] = {"plan": "pro", "amount": 12.5}
        producer.produce(installation.topic("facts"), json.dumps(fact), fact["id"])
    assert producer.flush(300) == 0


def _measure_intake(stack, installation, joiner, options, subjects):
    """The actions meet an all but empty table, and name no subject, which is their cheapest case."""

    def send_facts():
        _send(installation, subjects())
        return options.episodes

    def send_actions():
        return Workload(options.episodes, uuid.uuid4().hex).send(installation, ["actions"])

    costs = {"an action": [], "a fact": []}
    for _ in range(options.rounds + 1):  # the first loads the filters
        for name, send, topic in ("an action", send_actions, "actions"), ("a fact", send_facts, "facts"):
            costs[name].append(drain(stack, installation, [joiner], send, names=(topic,))[0])
    usual = np.median([each.all_in for each in costs["an action"][1:]])
    rows = []
    for name, (_, *own) in costs.items():
        parts = [spread(getattr(each, part) for each in own) for part in ("worker", "engine", "all_in")]
        rows.append([name, *parts, f"{np.median([each.all_in for each in own]) / usual:.2f}"])
    print_table(["To take in", "Worker, µs", "ClickHouse", "With Redis", "against an action"], rows)


def _history(dice):
    """Its episodes have the five features, as they would, or every reply would warn of them."""
    for at, event in enumerate(history(dice)):
        features = {name: int(dice.integers(4)) for name in _FEATURES} | {"tier": ["pro", "free"][dice.integers(2)]}
        event["context"]["features"] |= features
        yield event | {"subject": f"c{at % _QUERIES}"}


def _measure_decisions(stack, installation, options, dice):
    """A query worker drains backlogs. The cases take turns, as the machine's speed wanders."""
    people, client, unseen = Subscribers(dice, _QUERIES), installation.client(), itertools.count(_QUERIES)
    client.config.set("domains.renewal.features", _FEATURES)
    installation.send("actions", *_history(dice))
    _send(installation, ["-long"] * _LONG)
    until(lambda: client.status().lag == 0, 600)
    worker = installation.start("query", env={"GESA_SESSION_TIMEOUT": "60"})
    group = installation.consumer(f"{installation.prefix}.query")

    def ask(subject):
        began = time.perf_counter()
        reply = client.recommend(people.context(0), CANDIDATES, subject=subject)
        assert subject is None or reply.event.context.features.keys() >= {"tier", "spent"}, reply.warnings
        return time.perf_counter() - began

    def cost(subjects, *, has_news=False):
        def send():
            query = {"kind": "recommend", "candidates": CANDIDATES}
            queries = (query | {"context": people.context(at), "subject": each} for at, each in enumerate(subjects))
            installation.send("queries", *queries, key="renewal")
            return _QUERIES

        if has_news:
            _send(installation, [each[1:] for each in subjects])
            until(lambda: client.status().lag == 0)
        return drain(stack, installation, [worker], send, group, ("queries",))[0].all_in

    active = [f"c{at}" for at in range(_QUERIES)]
    ask(None)
    cost(active)
    firsts = [np.median([ask(f"c{next(unseen)}") for _ in range(20)]), ask("c-long")]
    cases = {
        "without features": lambda: cost([None] * _QUERIES),
        "an active subject": lambda: cost(active),
        "the same, with a new fact since its last": lambda: cost(active, has_news=True),
        "a subject that is not active": lambda: cost([f"c{next(unseen)}" for _ in active]),
        f"an active subject with {_LONG:,} facts": lambda: cost(["c-long"] * _QUERIES),
    }
    costs = np.array([[each() for each in cases.values()] for _ in range(options.rounds)]).T
    middle = np.median(costs, axis=1)
    rows = [[name, spread(costs[at], 0), f"{middle[at] / middle[0]:.2f}"] for at, name in enumerate(cases)]
    print_table(["A decision", "CPU of worker and stores, µs", "against none"], rows)
    lone = [np.median([ask(each) for _ in range(200)]) for each in (None, "c1", "c-long")]
    header = [
        "One at a time, ms",
        "No features",
        "Active",
        "Active, long",
        "First time",
        "First time, long",
        "Worker, MB",
    ]
    memory = psutil.Process(worker.process.pid).memory_info().rss / 1e6
    print_table(header, [["", *(f"{1000 * each:.1f}" for each in (*lone, *firsts)), f"{memory:,.0f}"]])
