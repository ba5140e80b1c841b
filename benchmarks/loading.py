"""The first answer of a large domain through Kafka, and a small one's answers while the large one loads."""

import time

import numpy as np

from benchmarks.harness import installation_on, print_table, progress
from benchmarks.latency import Asker
from benchmarks.retrieve import NOW, store_episodes
from gesa.messages.times import from_micros
from tests.support.events import action

_QUERIES = 1000


def measure(stack, options):
    rows = []
    for episodes, days in (options.history // 10, 365), (options.history, 3650):
        with installation_on(stack, "index_memory_mb = 4000") as installation:
            progress(f"storing {episodes:,} episodes")
            store_episodes(installation, episodes, days)
            joiner = installation.start("join")
            installation.send("actions", *(action(str(n), "ab"[n % 2], outcome={"reward": n % 3}) for n in range(50)))
            installation.settle()
            joiner.stop()
            for kind in "retrieve", "recommend":
                rows.append([f"{episodes:,}", kind, *_first_answer(installation, kind)])
    header = ["Episodes", "First query", "Its answer, s", "Another domain's p99, quiet, ms", "While it loads", "Ratio"]
    print_table(header, rows)


def _first_answer(installation, kind):
    def ask(kind, domain, **more):
        return asker.milliseconds({"id": f"q{time.time_ns()}", "kind": kind, "context": {"domain": domain}} | more)

    def p99():
        return np.percentile([ask("recommend", "ops") for _ in range(_QUERIES)], 99)

    worker, asker = installation.start("query"), Asker(installation)
    ask("recommend", "ops")
    quiet, first = p99(), ask(kind, "bench", asOf=from_micros(NOW).isoformat())
    busy = p99()
    assert "has loaded" not in worker.log_file.read_text(), "the load ended before the other domain's queries did"
    worker.stop()
    return f"{first / 1000:.2f}", f"{quiet:.1f}", f"{busy:.1f}", f"{busy / quiet:.1f}"
