"""One contender drains its input, and its output is checked."""

import signal
import uuid
from contextlib import nullcontext

from benchmarks.harness import Meter, await_word, has_said, installation_on, progress, start_rival
from benchmarks.workload import BOTH, Workload, wait_for_merges

_WARM_UPS = 3


class Gesa:
    table, as_of = "episodes WHERE state = 'complete' AND timestamp > 1e15", False

    def start(self, stack, installation, workload):
        """It loads its filter on its first batches. That is paid once, so it is reported apart."""
        worker = installation.start("join", env={"GESA_SESSION_TIMEOUT": "60"})  # it is held still while input is sent
        meter = Meter(stack, worker)
        _probe(installation)
        if (seconds := meter.cost(1e6).all_in) > 1:
            progress(f"loading the filter took {seconds:.1f} s of CPU")
        return worker


class Quix:
    as_of = True

    def __init__(self, *, sinks):
        self.table, self._options = ("rival", ()) if sinks else (None, ("only-publishing",))

    def start(self, stack, installation, workload):
        rival = start_rival(installation, "quix", workload.work, *self._options)
        _probe(installation)
        return rival


class KafkaStreams:
    table, as_of = None, False

    def start(self, stack, installation, workload):
        """The JVM first drains other backlogs."""
        rival, warm_up = start_rival(installation, "KafkaStreamsJoin.java"), Workload(len(workload), "warm-up")
        for _ in range(_WARM_UPS):
            warm_up.send(installation)
            installation.settle(600)
        return rival


def run(stack, contender, workload, stages, store=None, **sending):
    """Each stage is the names of what is sent, and has a new process. Returns each one's cost and number of events."""
    with nullcontext(store) if store else installation_on(stack) as installation:
        published, costs = installation.ends("episodes"), []
        sending["as_of"] = contender.as_of and workload.work == "by subject"
        for names in stages:
            worker = contender.start(stack, installation, workload)
            costs.append(
                drain(stack, installation, [worker], lambda names=names: workload.send(installation, names, **sending))
            )
            worker.stop(30)
        workload.check(record.value() for record in installation.records("episodes", published))
        if contender.table:
            with installation.clickhouse.query_row_block_stream(f"SELECT body FROM {contender.table}") as blocks:
                workload.check(body for block in blocks for (body,) in block)
            assert installation.redis.dbsize() >= len(workload) // 4
            installation.redis.flushall()
        return [(cost if contender.table else cost._replace(engine=0, redis=0), events) for cost, events in costs]


def drain(stack, installation, workers, send, group=None, names=BOTH):
    """Until the input is committed, and the merges that it caused have ended."""
    wait_for_merges(installation)
    for worker in workers:
        worker.process.send_signal(signal.SIGSTOP)
    events, inputs, ends = send(), installation.partitions(*names), installation.ends(*names)

    def committed():
        offsets = (group or installation.group).committed(inputs)
        offsets = {(each.topic, each.partition): max(each.offset, 0) for each in offsets}
        return all(offsets[place] >= end for place, end in ends.items()) and offsets == installation.ends(*names)

    meter = Meter(stack, *workers)
    for worker in workers:
        worker.process.send_signal(signal.SIGCONT)
    meter.watch(committed)
    wall = meter.cost(events).wall
    wait_for_merges(installation)
    return meter.cost(events)._replace(wall=wall), events


def run_to_the_end(stack, name, workload):
    """For a rival that commits seldom or never, and says when it has finished."""
    with installation_on(stack) as installation:
        events = workload.send(installation)
        rival = start_rival(installation, name, len(workload))
        await_word(rival, "started")
        meter = Meter(stack, rival)
        meter.watch(lambda: has_said(rival, "finished"))
        cost = meter.cost(events)
        if name != "ceiling":
            workload.check(record.value() for record in installation.records("episodes"))
        return [(cost, events)]


def _probe(installation):
    for _ in range(2):
        installation.send("outcomes", {"episodeId": uuid.uuid4().hex, "part": "probe", "reward": 0})
        installation.settle()
