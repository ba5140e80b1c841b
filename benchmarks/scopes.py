"""Many small scopes beside one that sends half of the events, on one query worker with a small budget."""

import json
import multiprocessing
import random
import re
import time
from collections import defaultdict
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import islice

import numpy as np
import psutil

from benchmarks.harness import installation_on, print_table, progress
from benchmarks.latency import Asker
from benchmarks.workload import make_producer
from tests.support.monitoring import scrape
from tests.support.waiting import until

_SCOPES = 10_000
_EPISODES_A_SMALL_SCOPE = 24  # past the cold start
_BUDGET_MB = 64
_EPISODES_A_SECOND = 250
_QUERIES = 250
_REGULARS = 50
_ROUNDS = 4
_LARGE = "large"
_GAUGES = "gesa_index_bytes", "gesa_domains_loaded"


def measure(stack, options):
    dice = random.Random(0)
    with installation_on(stack, f"index_memory_mb = {_BUDGET_MB}") as installation:
        installation.start("join")
        producer = make_producer(installation)
        for number in range(2 * _SCOPES * _EPISODES_A_SMALL_SCOPE):
            _send(producer, installation, number, dice)
        assert producer.flush(60) == 0
        installation.settle(600)
        worker, asker, sizes = installation.start("query"), Asker(installation), []
        port = re.search(r"monitoring on http://[\d.]+:(\d+)", worker.log_file.read_text())[1]

        def ask(scopes):
            times = []
            for number, scope in enumerate(scopes):
                if number % 25 == 0:
                    asker.milliseconds(_query(_LARGE, dice))
                times.append(asker.milliseconds(_query(scope, dice)))
            page = scrape(port)
            gauges = [page[name, "query"] for name in _GAUGES]
            sizes.append([*gauges, psutil.Process(worker.process.pid).memory_info().rss])
            return times

        def ask_both(load):
            progress(load)
            times["not in memory", load] += ask(islice(strangers, _QUERIES))
            ask(regulars)
            times["in memory", load] += ask(dice.choices(regulars, k=2 * _QUERIES))

        names, times = dice.sample(list(map(_small, range(_SCOPES))), _SCOPES), defaultdict(list)
        regulars, strangers = names[:_REGULARS], iter(names[_REGULARS:])
        ask([])
        for number in range(_ROUNDS):
            ask_both("quiet")
            with _traffic(installation, number):
                ask_both("busy")
            installation.settle()
    rows = []
    for case in "in memory", "not in memory":
        quiet, busy = (np.percentile(times[case, load], [50, 99]) for load in ("quiet", "busy"))
        rows.append([case, *(f"{each:.1f}" for each in (*quiet, *busy)), f"{busy[1] / quiet[1]:.2f}"])
    print_table(["A small scope", "Quiet p50, ms", "p99", "Busy p50", "p99", "p99 against quiet"], rows)
    held, loaded, resident = np.max(sizes, axis=0)
    print_table(
        ["Budget, MB", "Most held", "Most scopes loaded", "Process at first, MB", "Process at most"],
        [[_BUDGET_MB, f"{held / 1e6:.1f}", f"{loaded:,.0f}", f"{sizes[0][2] / 1e6:.0f}", f"{resident / 1e6:.0f}"]],
    )


def _small(number):
    return f"small-{number}"


def _context(dice):
    return {"domain": "shared", "features": {"load": dice.random(), "region": dice.choice("nesw")}}


def _query(scope, dice):
    return {"id": f"q{time.time_ns()}", "kind": "recommend", "scope": scope, "context": _context(dice)}


def _send(producer, installation, number, dice):
    id, now = f"{dice.getrandbits(128):x}", datetime.now(UTC).isoformat()
    action = {"id": id, "timestamp": now, "context": _context(dice), "action": {"type": dice.choice("abcd")}}
    action["scope"] = _LARGE if number % 2 else _small(number // 2 % _SCOPES)
    producer.produce(installation.topic("actions"), json.dumps(action), id)
    outcome = {"episodeId": id, "scope": action["scope"], "success": dice.random() < 0.6}
    producer.produce(installation.topic("outcomes"), json.dumps(outcome), id)


@contextmanager
def _traffic(installation, seed):
    """From another process, so that it does not hold up the timing."""

    def flow():
        producer, dice, began = make_producer(installation), random.Random(seed + 1), time.monotonic()
        for number in range(600 * _EPISODES_A_SECOND):
            time.sleep(max(0, began + number / _EPISODES_A_SECOND - time.monotonic()))
            _send(producer, installation, number, dice)

    before, sender = installation.ends("episodes"), multiprocessing.get_context("fork").Process(target=flow)
    sender.start()
    try:
        until(lambda: installation.ends("episodes") != before)
        yield
        assert sender.is_alive()
    finally:
        sender.kill()
