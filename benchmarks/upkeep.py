"""Whether the join's costs stay flat as an episode's credits grow, and while it counts or erases."""

import json
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial

import numpy as np

import gesa
from benchmarks.harness import Meter, installation_on, print_table, progress
from benchmarks.latency import outcome_latencies
from benchmarks.workload import LifeBySubject, Workload, make_producer, wait_for_merges

_CREDITS = 50, 5000, 50_000, 500_000
_FURTHER_CREDITS = 30
_OUTCOMES = 200_000
_EXPIRING = 50_000
_EVENTS_A_SECOND = 200
_STRETCH_SECONDS = 5


def measure_credits(stack, options):
    rows, sent = [], 0
    with installation_on(stack, "batch_interval = 0.01") as installation:
        worker, client = installation.start("join"), installation.client()
        installation.start("query")
        decision = {"id": "regular", "subject": "ann", "context": {"domain": "shop"}, "action": {"type": "mail"}}
        installation.send("actions", decision)
        installation.settle()
        for credits in _CREDITS:
            progress(f"{credits:,} credits")
            producer, meter = make_producer(installation), Meter(stack, worker)
            for number in range(sent, credits):
                producer.produce(installation.topic("outcomes"), json.dumps(_order(number)), f"o{number}")
            assert producer.flush(300) == 0
            installation.settle(1800)
            in_bulk = meter.cost(credits - sent)
            wait_for_merges(installation)
            before, meter = installation.ends("episodes"), Meter(stack, worker)
            for number in range(credits, sent := credits + _FURTHER_CREDITS):
                ends = installation.ends("episodes")
                installation.send("outcomes", _order(number))
                meter.watch(lambda ends=ends: installation.ends("episodes") != ends)
            alone = meter.cost(_FURTHER_CREDITS)
            published = [record.value() for record in installation.records("episodes", before)][-1]
            assert json.loads(published)["outcome"]["reward"] == client.get("regular").episode.outcome.reward == sent
            rows.append([credits, in_bulk.all_in, alone.all_in / 1000, len(published) / 1000])
    print_table(
        ["Credits", "In bulk, µs each", "One more alone, ms", "against the first row", "Published, KB"],
        [[f"{a:,}", f"{b:,.0f}", f"{c:.0f}", f"{c / rows[0][2]:.2f}", f"{d:.0f}"] for a, b, c, d in rows],
    )


def measure_status(stack, options):
    rows = []
    for workload in Workload(_OUTCOMES, 0), LifeBySubject(_OUTCOMES, 0):
        with installation_on(stack) as installation:
            worker, client = installation.start("join"), installation.client()
            workload.send(installation)
            installation.settle(600)
            wait_for_merges(installation)
            assert client.status().complete == _OUTCOMES
            meter = Meter(stack, worker)
            for _ in range(options.rounds):
                client.status()
            rows.append([f"{_OUTCOMES:,} outcomes {workload.work}", f"{meter.cost(options.rounds).engine / 1000:.0f}"])
    print_table(["status()", "Engine CPU, ms"], rows)


def measure_retention(stack, options):
    rows = []
    for workload in Workload(_EXPIRING, 0), LifeBySubject(_EXPIRING, 0):
        for name in "actions", "outcomes":
            events = getattr(workload, name)
            events[:] = [(id, event.replace(b'"workplace"', b'"expiring"')) for id, event in events]
        for place, measure in {"a join worker": partial(_on_a_worker, stack), "embedded": _embedded}.items():
            quiet, during = measure(workload)
            figures = np.median(quiet), max(quiet), np.median(during), max(during), max(during) / max(quiet)
            rows.append([f"{place}, {workload.work}", *(f"{each:.2f}" for each in figures)])
    header = ["Before: p50, s", "most", "During: p50", "most", "against before"]
    print_table([f"Delay of the join as {_EXPIRING:,} episodes expire", *header], rows)


def _on_a_worker(stack, workload):
    with installation_on(stack) as installation:
        installation.start("join")
        client, during = installation.client(), []
        workload.send(installation)
        installation.settle(600)
        wait_for_merges(installation)
        quiet = outcome_latencies(installation, _EVENTS_A_SECOND, _STRETCH_SECONDS)
        client.config.set("domains.expiring.retention", "1d")
        while not any(each.finished for each in client.erasures()):
            during += outcome_latencies(installation, _EVENTS_A_SECOND, 3 * _STRETCH_SECONDS, f"{len(during)}")
        assert "expiring" not in client.status().domains
    return quiet, during


def _embedded(workload):
    """Each delay is that of recording an action and its outcome, and getting their episode."""
    with tempfile.TemporaryDirectory() as folder, gesa.open(folder) as store, ThreadPoolExecutor(1) as thread:

        def delay():
            time.sleep(0.05)
            id, began = uuid.uuid4().hex, time.monotonic()
            store.record_action({"id": id, "context": {"domain": "kept"}, "action": {"type": "a"}})
            store.record_outcome({"episodeId": id, "success": True})
            assert store.get(id).status == "complete"
            return time.monotonic() - began

        for record, events in (store.record_action, workload.actions), (store.record_outcome, workload.outcomes):
            for _, event in events:
                record(json.loads(event))
        assert store.status().complete == len(workload)
        quiet = [delay() for _ in range(20 * _STRETCH_SECONDS)]
        store.config.set("domains.expiring.retention", "1d")
        during, status = [delay()], thread.submit(store.status)
        while not status.done():
            during.append(delay())
        assert "expiring" not in status.result().domains
    return quiet, during


def _order(number):
    now = datetime.now(UTC).isoformat()
    return {"id": f"o{number}", "domain": "shop", "subject": "ann", "reward": 1, "observedAt": now}
