"""What rules add to a decision, and `gesa score` against as many calls."""

import csv
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import gesa
from benchmarks.drains import drain
from benchmarks.harness import installation_on, print_table
from tests.support.subscriptions import BUDGET, CANDIDATES, DAY, ELIGIBLE, SETTINGS, Subscribers
from tests.support.waiting import until

_HISTORY, _SUBJECTS, _QUERIES, _ROWS, _CALLS = 20_000, 1_000_000, 6000, 50_000, 3000
_CAP = {"name": "two messages a week", "actions": ["reminder", "discount-*"], "max": 2, "per": "7d", "by": "subject"}
_RULES = [ELIGIBLE, _CAP, BUDGET | {"max": 6_000_000}]
# A reminder for each subject, over the last six days.
_ALLOCATIONS = """INSERT INTO allocations
    (domain, timestamp, action_type, number, id, subject, digest, query, content, action)
    SELECT 'renewal', {now:Int64} - number * intDiv(518400000000, {size:UInt32}), 'reminder', number, toString(number),
        concat('c', toString(number)), xxh3(number), xxh3(number, 1), xxh3(number, 2), {action:String}
    FROM numbers({size:UInt32})"""


def history(dice):
    people, start = Subscribers(dice, _HISTORY), time.time() - 135 * DAY
    for at, taken in enumerate(dice.integers(5, size=_HISTORY).tolist()):
        action, reward = CANDIDATES[taken], people.payments[at, taken] * (dice.random() < people.chances[at, taken])
        event = {"id": f"h{at}", "timestamp": start + at * DAY / 200, "context": people.context(at)}
        event["outcome"] = {"reward": float(reward), "observedAt": event["timestamp"] + DAY}
        yield event | {"action": {"type": action} if isinstance(action, str) else action}


def measure_decisions(stack, options):
    """A query worker drains a backlog, of subjects among those that it knows."""
    dice, rows = np.random.default_rng(0), []
    people = Subscribers(dice, _QUERIES)
    with installation_on(stack) as installation:
        joiner, client = installation.start("join"), installation.client()
        installation.send("actions", *history(dice))
        installation.settle(600)
        joiner.stop(30)
        action = json.dumps({"type": "reminder", "source": "gesa_recommended", "probability": 0.9, "queryId": "q" * 36})
        bound = {"now": int(time.time() * 1e6), "size": _SUBJECTS, "action": action}
        installation.clickhouse.command(_ALLOCATIONS, bound)
        group = installation.consumer(f"{installation.prefix}.query")

        def send():
            query = {"kind": "recommend", "candidates": CANDIDATES}
            subjects = (f"c{each}" for each in dice.integers(_SUBJECTS, size=_QUERIES))
            queries = (query | {"context": people.context(at), "subject": each} for at, each in enumerate(subjects))
            installation.send("queries", *queries, key="renewal")
            return _QUERIES

        for name, rules in {"no rules": [], f"three rules, {_SUBJECTS:,} subjects": _RULES}.items():
            client.config.set("domains.renewal", {"costs": SETTINGS["costs"], "rules": rules})
            worker, began = installation.start("query", env={"GESA_SESSION_TIMEOUT": "60"}), time.monotonic()
            until(lambda: not _is_blind(client, people), 600, "the limits to be counted")
            ready = time.monotonic() - began
            costs = [drain(stack, installation, [worker], send, group, ("queries",))[0] for _ in range(options.rounds)]
            memory = psutil.Process(worker.process.pid).memory_info().rss / 1e6
            rows.append([name, np.median([each.all_in for each in costs]), memory, ready])
            worker.stop(30)
    shown = [[name, f"{cpu:,.0f}", f"{cpu / rows[0][1]:.2f}", f"{mb:,.0f}", f"{s:.0f}"] for name, cpu, mb, s in rows]
    print_table(["A decision", "CPU of worker and stores, µs", "against none", "Memory, MB", "Ready after, s"], shown)


def _is_blind(client, people):
    time.sleep(1)  # each question takes time from the load
    reply = client.recommend(people.context(0), CANDIDATES, subject="probe", dry_run=True)
    return any("cannot be counted" in each for each in reply.warnings)


def measure_score(stack, options):
    """The command's time is all of it, from starting Python to the written file."""
    dice = np.random.default_rng(0)
    people = Subscribers(dice, _ROWS)
    with tempfile.TemporaryDirectory(prefix="gesa-bench-") as folder:
        data, table = Path(folder, "data"), Path(folder, "list.csv")
        with gesa.open(data) as memory:
            memory.config.set("domains.renewal", SETTINGS)
            for event in history(dice):
                memory.record_action(event)
            memory.recommend(people.context(0), CANDIDATES, dry_run=True)
            began = time.perf_counter()
            for at in range(_CALLS):
                memory.recommend(people.context(at), CANDIDATES, subject=f"c{at}", dry_run=True)
            calls = (time.perf_counter() - began) * _ROWS / _CALLS
        with table.open("w", newline="") as file:
            header = ["subject", *(f"context.features.{name}" for name in people.columns)]
            rows = zip((f"c{at}" for at in range(_ROWS)), *people.columns.values(), strict=True)
            csv.writer(file).writerows([header, *rows])
        command = [sys.executable, "-m", "gesa", "score", table, "--domain", "renewal", "--data", data]
        began = time.perf_counter()
        subprocess.run([*command, "--output", Path(folder, "scores.csv")], check=True)
        seconds = time.perf_counter() - began
    row = [f"{_ROWS:,} rows", f"{seconds:.1f}", f"{calls:.0f}", f"{seconds / calls:.3f}"]
    print_table(["Embedded", "gesa score, s", f"As many dry runs, from {_CALLS:,}", "against those"], [row])
