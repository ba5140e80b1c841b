"""The time of one recommendation among 10 actions with 20 features, by size of memory, and while learning goes on."""

import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import installation_on, print_table, progress
from benchmarks.latency import Asker
from benchmarks.learning.players import VOWPAL_WABBIT, VowpalWabbit
from benchmarks.learning.tasks import Task
from benchmarks.workload import make_producer
from gesa.installation import connect_installation
from gesa.local.stack import local_stack
from gesa.messages.events import Context
from gesa.messages.queries import RecommendQuery
from gesa.messages.times import now
from gesa.policies.protocol import Evidence
from gesa.query.domain_cache import DomainCache
from gesa.query.recommend import plan_recommend
from gesa.retrieval.reader import Fetched
from gesa.settings import load_settings

ACTIONS = [f"a{number}" for number in range(10)]
_QUERIES = 1000
_OUTCOMES_A_SECOND = 200


def measure(options):
    dice = np.random.default_rng(0)
    features = [{f"x{n}": value for n, value in enumerate(row)} for row in dice.uniform(-2, 2, (_QUERIES, 20)).tolist()]
    rival = VowpalWabbit(Task(features, ACTIONS, None, None), 0, VOWPAL_WABBIT["VW SquareCB"])
    for round in range(_QUERIES):
        rival.learn([(round, rival.choose(round), float(dice.integers(2)))], round)
    with (
        tempfile.TemporaryDirectory(prefix="gesa-bench-") as folder,
        local_stack(Path(folder), disposable=True) as stack,
        installation_on(stack) as installation,
    ):
        sizes = {"small": 10_000, "large": options.episodes}
        for domain, count in sizes.items():
            progress(f"storing {count:,} episodes")
            store_episodes(installation, domain, count)
        _compare(installation, sizes, features, rival)
        _while_learning(installation, features)


def _compare(installation, sizes, features, rival):
    settings = load_settings(installation.env)
    stores = connect_installation(settings, settings.partitions)
    memory = DomainCache(stores, settings)
    nothing = Fetched(stores, ())

    def decide(domain, cited, round):
        query = RecommendQuery(Context(domain, features=features[round]), tuple(ACTIONS))
        choice = memory.choose(query)
        if not cited:
            choice.explain = lambda _: Evidence()
        return plan_recommend(query, str(round), choice, settings.defaults).render(nothing)

    contenders = {"Vowpal Wabbit's prediction": lambda round: rival.workspace.predict(rival.lines(round))}
    contenders |= {f"gesa, {count:,} episodes": partial(decide, domain, False) for domain, count in sizes.items()}
    contenders["the same with citations"] = partial(decide, "large", True)
    times = {name: [] for name in contenders}
    for start in range(0, _QUERIES, 50):
        for name, contender in contenders.items():
            for round in range(start, start + 50):
                began = time.perf_counter()
                contender(round)
                times[name].append(time.perf_counter() - began)
    assert all(decide(domain, True, 0).episode_refs for domain in sizes)
    medians = np.median(list(times.values()), axis=1) * 1000
    print_table(
        ["One decision", "Median, ms", "Against Vowpal Wabbit"],
        [[name, f"{median:.2f}", f"{median / medians[0]:.1f}"] for name, median in zip(times, medians, strict=True)],
    )


def _while_learning(installation, features):
    installation.start("join")
    installation.start("query")
    asker, producer = Asker(installation), make_producer(installation)

    def ask_all():
        contexts = ({"domain": "small", "features": each} for each in features)
        queries = ({"id": str(now()), "kind": "recommend", "context": context} for context in contexts)
        return np.percentile([asker.milliseconds(query) for query in queries][1:], [50, 99, 100])

    rows = [["nothing to learn", *ask_all()]]
    with ThreadPoolExecutor(1) as thread:
        asking, number = thread.submit(ask_all), 0
        while not asking.done():
            number += 1
            event = {"id": f"new-{number}", "context": {"domain": "small", "features": features[number % _QUERIES]}}
            event |= {"action": {"type": ACTIONS[number % 10]}, "outcome": {"success": number % 3 == 0}}
            producer.produce(installation.topic("actions"), json.dumps(event), event["id"])
            time.sleep(1 / _OUTCOMES_A_SECOND)
        rows.append([f"{_OUTCOMES_A_SECOND} outcomes a second", *asking.result()])
    assert producer.flush(30) == 0
    print_table(
        ["Replies through Kafka, ms", "p50", "p99", "Slowest"],
        [[name, *(f"{v:.1f}" for v in row)] for name, *row in rows],
    )


def store_episodes(installation, domain, count):
    """Rewards depend on the features in a way that a line cannot fit, so that the whole model is at work."""
    numbers = ", ".join(f"round(randCanonical({n}) * 4 - 2, 4) AS x{n}" for n in range(20))
    features = ", ',', ".join(f"""'"x{n}":', x{n}""" for n in range(20))
    installation.clickhouse.command(
        f"""INSERT INTO episodes (domain, timestamp, observed, sequence, id, action_revision, state, action_type,
            outcome_revision, implied, body)
        WITH '"' || replace(toString(fromUnixTimestamp64Micro(t, 'UTC')), ' ', 'T') || 'Z"' AS time,
            'a' || toString(number % 10) AS type, (x0 + x1 - number % 10 / 5) * (x0 - x2) > 1 AS good
        SELECT '{domain}', t, t, t, id, 1, 'complete', type, 1, 0, concat('{{"id":"', id, '","timestamp":', time,
            ',"sessionId":"s","baseWeight":1,"actionRevision":1,"context":{{"domain":"{domain}","features":{{',
            {features}, '}}}},"action":{{"type":"', type, '"}},"outcome":{{"episodeId":"","success":', toBool(good),
            ',"reward":', good, ',"observedAt":', time, ',"revision":1}}}}')
        FROM (SELECT number, toInt64({now()} - number * 10000000) AS t, toString(generateUUIDv4(number)) AS id,
            {numbers} FROM numbers({count}))"""
    )
