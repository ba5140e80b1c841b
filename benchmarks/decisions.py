"""Decisions among 10 actions with 20 features, against Vowpal Wabbit inside Quix Streams: a backlog, and the loop."""

import json
import time
import uuid
from collections import deque
from contextlib import contextmanager

import msgspec
import numpy as np
import psutil
from confluent_kafka import TopicPartition

from benchmarks.drains import drain
from benchmarks.harness import Meter, await_word, installation_on, print_table, progress, spread, start_rival
from benchmarks.workload import make_producer, wait_for_merges
from tests.support.waiting import until

ACTIONS = [f"a{number}" for number in range(10)]
WORLDS = "smooth", "in steps"

_HISTORY, _BACKLOG, _LOOPED, _IN_FLIGHT, _DELAY = 50_000, 30_000, 40_000, 2000, 5000
_HELD_STILL = {"GESA_SESSION_TIMEOUT": "60"}
_RIVAL = "Quix Streams with Vowpal Wabbit"


class World:
    """A line nearly fits the smooth one. The one in steps puts the whole model to work, with its kernel and forest."""

    def __init__(self, kind):
        self._is_smooth, self.dice = kind == "smooth", np.random.default_rng(0)
        self._slopes = self.dice.normal(size=(10, 20)) * (np.arange(20) < 5) / 2

    def contexts(self, count):
        rows = self.dice.uniform(-2, 2, (count, 20)).round(4).tolist()
        return [{"domain": "d", "features": {f"x{at}": value for at, value in enumerate(row)}} for row in rows]

    def queries(self, count):
        asked = {"kind": "recommend", "candidates": ACTIONS}
        return [asked | {"id": str(uuid.uuid4()), "context": each} for each in self.contexts(count)]

    def succeeds(self, context, action):
        x, at = list(context["features"].values()), ACTIONS.index(action)
        if self._is_smooth:
            return bool(self.dice.logistic() < self._slopes[at] @ x - 1)
        return (x[0] + x[1] - at / 5) * (x[0] - x[2]) > 1

    def history(self, count=_HISTORY):
        start = time.time() - 10 * count
        for at, context in enumerate(self.contexts(count)):
            action = {"type": ACTIONS[at % 10], "probability": 0.1, "candidates": ACTIONS}
            outcome = {"success": self.succeeds(context, action["type"]), "observedAt": start + 10 * at + 1}
            event = {"id": str(uuid.uuid4()), "timestamp": start + 10 * at, "context": context, "action": action}
            yield event | {"outcome": outcome}


def measure_backlog(stack, options):
    rows = []
    for kind in WORLDS:
        with _gesa(stack, World(kind), "query") as own, _rival(stack, World(kind)) as other:
            world = World(kind)
            rounds = [[_drain(stack, world, *each) for each in (own, other)] for _ in range(options.rounds)]
        ratios = spread((rival.all_in / gesa.all_in for gesa, rival in rounds), 2)
        rows.append(
            [kind, *(spread((each.all_in for each in costs), 0) for costs in zip(*rounds, strict=True)), ratios]
        )
    print_table(["A backlog of queries, µs of CPU each", "gesa", _RIVAL, "gesa's throughput"], rows)


def measure_loop(stack, options):
    rows = []
    for kind in WORLDS:
        rounds = []
        for _ in range(options.rounds):
            with _gesa(stack, world := World(kind), "query", "join") as own:
                gesa = _loop(stack, world, *own, "join")
            with _rival(stack, world := World(kind), "loop") as other:
                rounds.append((gesa, _loop(stack, world, *other, "query")))
            progress(rounds[-1])
        costs = [spread((cost.all_in for cost, _ in each), 0) for each in zip(*rounds, strict=True)]
        rates = [spread((rate for _, rate in each), 3) for each in zip(*rounds, strict=True)]
        rows.append([kind, *costs, spread((rival[0].all_in / gesa[0].all_in for gesa, rival in rounds), 2), *rates])
    header = ["The loop, µs of CPU a decision", "gesa", _RIVAL, "gesa's throughput", "gesa's successes", "The rival's"]
    print_table(header, rows)


def measure_sharing(stack, options):
    """The backlog is keyed by its domain, as gesa's clients send it."""
    with _gesa(stack, world := World("in steps"), "query") as (installation, [first]):
        alone = _drain(stack, world, installation, [first])
        second = installation.start("query", env=_HELD_STILL)
        installation.wait_for_log(first, "has partitions", 2)
        rows = [["one", f"{alone.wall:.0f}", f"{alone.all_in:.0f}", "", ""]]
        for _ in range(options.rounds):
            meters = [Meter(stack, each) for each in (first, second)]
            cost = _drain(stack, world, installation, [first, second])
            spent = [each.cost(_BACKLOG).worker for each in meters]
            memory = [f"{psutil.Process(each.process.pid).memory_info().rss / 1e6:.0f}" for each in (first, second)]
            shares = " and ".join(f"{each / sum(spent):.0%}" for each in spent)
            rows.append(["two", f"{cost.wall:.0f}", f"{cost.all_in:.0f}", shares, " and ".join(memory)])
    print_table(["Query workers", "Wall, µs a decision", "CPU", "Shares of the CPU", "Memory, MB"], rows)


@contextmanager
def _gesa(stack, world, *roles):
    with installation_on(stack) as installation:
        joiner, client = installation.start("join", env=_HELD_STILL), installation.client()
        installation.send("actions", *world.history())
        installation.settle(600)
        workers = [installation.start("query", env=_HELD_STILL), joiner][: len(roles)]
        if "join" not in roles:
            joiner.stop(30)
        [context] = world.contexts(1)

        def is_whole():
            time.sleep(0.2)
            reply = client.recommend(context, ACTIONS)
            return not reply.warnings and sum(each.support for each in reply.alternatives_considered) == _HISTORY

        until(is_whole, 600, "the model to have the history")
        client.close()
        yield installation, workers


@contextmanager
def _rival(stack, world, *arguments):
    with installation_on(stack) as installation:
        (history := installation.folder / "history").write_text("\n".join(map(json.dumps, world.history())))
        await_word(rival := start_rival(installation, "quix_vw", history, *arguments), "started")
        installation.send("queries", *world.queries(1))
        installation.read("recommendations", 1)
        yield installation, [rival]


def _drain(stack, world, installation, workers):
    queries, published = world.queries(_BACKLOG), installation.ends("recommendations")

    def send():
        producer = make_producer(installation)
        for each in queries:
            producer.produce(installation.topic("queries"), msgspec.json.encode(each), "d")
        assert producer.flush(60) == 0
        return _BACKLOG

    group = installation.consumer(f"{installation.prefix}.query")
    cost, _ = drain(stack, installation, workers, send, group, ("queries",))
    replies = [msgspec.json.decode(each.value()) for each in installation.records("recommendations", published)]
    assert sorted(each["queryId"] for each in replies) == sorted(each["id"] for each in queries)
    assert all(each["event"]["action"]["type"] in ACTIONS and not each.get("warnings") for each in replies)
    progress(cost)
    return _billed(cost, workers)


def _loop(stack, world, installation, workers, joining_role):
    """Each reply's event is recorded at once, and its outcome some thousands of decisions later."""
    producer, consumer = make_producer(installation), installation.consumer(**{"fetch.queue.backoff.ms": 10})
    consumer.assign([TopicPartition(*place, end) for place, end in installation.ends("recommendations").items()])
    queries, outcomes, successes = deque(map(msgspec.json.encode, world.queries(_LOOPED))), deque(), []
    published = sum(installation.ends("episodes").values())
    wait_for_merges(installation)
    meter = Meter(stack, *workers)
    while len(successes) < _LOOPED:
        while queries and _LOOPED - len(queries) - len(successes) < _IN_FLIGHT:
            producer.produce(installation.topic("queries"), queries.popleft(), "d")
        for record in consumer.consume(_IN_FLIGHT // 2, 0.1):
            event = _read_reply(record.value()).event
            action = msgspec.json.decode(event)
            producer.produce(installation.topic("actions"), bytes(event), action["id"])
            successes.append(world.succeeds(action["context"], action["action"]["type"]))
            outcomes.append({"episodeId": action["id"], "success": successes[-1]})
        while len(outcomes) > _DELAY * (len(successes) < _LOOPED):
            outcome = outcomes.popleft()
            producer.produce(installation.topic("outcomes"), msgspec.json.encode(outcome), outcome["episodeId"])
        producer.poll(0)
    assert producer.flush(60) == 0
    installation.await_commits(installation.consumer(f"{installation.prefix}.{joining_role}"), ("actions", "outcomes"))
    assert sum(installation.ends("episodes").values()) == published + _LOOPED
    _await_quiet(stack, workers)
    wait_for_merges(installation)
    return _billed(meter.cost(_LOOPED), workers), float(np.mean(successes))


class _Reply(msgspec.Struct):
    event: msgspec.Raw


_read_reply = msgspec.json.Decoder(_Reply).decode


def _await_quiet(stack, workers):
    """The last outcomes must be learned too."""

    def is_quiet():
        meter = Meter(stack, *workers)
        time.sleep(0.5)
        return (cost := meter.cost(1)).worker < 0.1 * cost.wall

    until(is_quiet, 600, "the workers to finish learning")


def _billed(cost, workers):
    """The rival uses no store, so what the idle ones spend is not its cost."""
    return cost if workers[0].name != "quix_vw" else cost._replace(engine=0, redis=0)
