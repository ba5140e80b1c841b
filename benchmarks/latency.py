"""How long an outcome takes to become an episode, and a query to be answered."""

import json
import time
from datetime import UTC, datetime

import numpy as np
from confluent_kafka import Producer, TopicPartition

from benchmarks.drains import Gesa, run
from benchmarks.harness import await_word, installation_on, print_table, progress, start_rival
from benchmarks.workload import BOTH, Workload, make_producer

_LOAD_SECONDS = 20
_OUTCOME_DELAY_SECONDS = 2
_QUERIES = 300
_ASKED_EPISODES = 20_000


def outcome_latencies(installation, events_a_second, seconds, seed=99):
    """Seconds from handing each outcome to the producer until a subscriber has its episode."""
    rate = events_a_second / 2
    workload = Workload(round(rate * seconds), seed)
    outcomes = dict(workload.outcomes)
    producer, subscriber = make_producer(installation), _subscriber(installation, "episodes")
    actions_topic, outcomes_topic = installation.topic("actions"), installation.topic("outcomes")
    sent_at, latencies, acted, began = {}, {}, 0, time.monotonic()
    while len(latencies) < len(workload):
        elapsed = time.monotonic() - began
        assert elapsed < seconds + 120
        for id, action in workload.actions[acted : int(elapsed * rate)]:
            producer.produce(actions_topic, action, id)
            acted += 1
        for id, _ in workload.actions[len(sent_at) : max(0, int((elapsed - _OUTCOME_DELAY_SECONDS) * rate))]:
            sent_at[id] = time.monotonic()
            producer.produce(outcomes_topic, outcomes[id], id)
        for record in subscriber.consume(10_000, 0.01):
            id = record.key().decode()
            latencies.setdefault(id, time.monotonic() - sent_at[id])
        producer.poll(0)
    return list(latencies.values())


def measure_join(stack, options):
    [(cost, _)] = run(stack, Gesa(), Workload(options.episodes, 0), [BOTH])
    full_load = 1e6 / cost.wall
    with installation_on(stack) as installation:
        installation.start("join")
        latencies = outcome_latencies(installation, full_load / 2, _LOAD_SECONDS)
    print_table(
        ["Outcome sent to episode received", "Events a second", "p50, s", "p99, s"],
        [["half of full load", f"{full_load / 2:,.0f}", *(f"{p:.2f}" for p in np.percentile(latencies, [50, 99]))]],
    )


class Asker:
    def __init__(self, installation):
        self._topic = installation.topic("queries")
        self._producer = Producer(installation.kafka | {"linger.ms": 0, "socket.nagle.disable": True})
        self._subscriber = _subscriber(installation, "answers", "recommendations")

    def milliseconds(self, query):
        began = time.perf_counter()
        self._producer.produce(self._topic, json.dumps(query), query["context"]["domain"])
        reply = self._subscriber.poll(120).value()
        taken = time.perf_counter() - began
        assert query["id"].encode() in reply and b'"error"' not in reply, reply
        return taken * 1000


def measure_queries(stack, options):
    rows = []
    with installation_on(stack) as installation, installation_on(stack) as bare:
        await_word(start_rival(bare, "echo"), "started")
        joiner = installation.start("join")
        installation.send("actions", *_episodes_to_ask_about())
        installation.settle()
        installation.start("query")
        askers = Asker(bare), Asker(installation)
        _ask_in_turn(*askers, _QUERIES, lambda: True)
        rows.append(["idle", *_ask_in_turn(*askers, _QUERIES, lambda: True)])

        joiner.stop()
        progress("loading a backlog")
        Workload(2 * options.episodes, 1).send(installation)
        backlog = installation.ends("actions", "outcomes")
        installation.start("join")
        rows.append(["saturated", *_ask_in_turn(*askers, _QUERIES, lambda: installation.committed() != backlog)])
    print_table(
        ["The join is", "Rounds", "Echo p50, ms", "retrieve", "recommend", "retrieve / echo", "recommend / echo"], rows
    )


def _ask_in_turn(echo, gesa, most, still_loaded):
    times = []
    while len(times) < most and still_loaded():
        stretch = []
        for number in range(20):
            context = {"domain": "asked", "dimension": f"D{number % 6}", "driftScore": 40}
            turns = (echo, "echo"), (gesa, "retrieve"), (gesa, "recommend")
            queries = [(asker, {"id": f"q{time.time_ns()}", "kind": kind, "context": context}) for asker, kind in turns]
            stretch.append([asker.milliseconds(query) for asker, query in queries])
        times += stretch if still_loaded() else []
    medians = np.median(times, axis=0)
    return len(times), *(f"{value:.1f}" for value in (*medians, *(medians[1:] / medians[0])))


def _episodes_to_ask_about():
    for number, (_, action) in enumerate(Workload(_ASKED_EPISODES, 2).actions):
        event = json.loads(action)
        event["context"]["domain"] = "asked"
        timestamp = datetime.fromtimestamp(time.time() - number * 1500, UTC).isoformat()
        yield event | {"timestamp": timestamp, "outcome": {"success": number % 3 > 0}}


def _subscriber(installation, *names):
    consumer = installation.consumer(**{"fetch.wait.max.ms": 500, "socket.nagle.disable": True})
    consumer.assign([TopicPartition(*place, end) for place, end in installation.ends(*names).items()])
    return consumer
