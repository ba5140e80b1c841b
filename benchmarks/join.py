"""The cost of the join: gesa and its rivals in turn, round after round."""

from collections import defaultdict
from functools import partial

from benchmarks.drains import Gesa, KafkaStreams, Quix, run, run_to_the_end
from benchmarks.harness import Cost, installation_on, print_table, progress, spread
from benchmarks.workload import BOTH, Life, LifeBySubject, LifeInParts, Workload, store_history

LIFE = ["actions"], ["outcomes", "new_actions"]
APART = ["actions"], ["outcomes"]
_FAUST_SHARE = 10  # stock Faust gets a tenth of the events, as it is that much slower
_QUIX, _PUBLISHING = "Quix Streams", "Quix Streams, only publishing"


def measure_life(stack, options):
    """Actions are stored as pending, the worker restarts, and their outcomes come among new actions."""
    size = options.episodes
    with installation_on(stack) as old:
        long_ago = [Life(size // 2, f"old {seed}") for seed in range(options.rounds)]
        for workload in long_ago:
            workload.send(old, ["actions"])
        worker = old.start("join")
        old.settle(600)
        worker.stop()
        progress(f"storing {options.history:,} episodes")
        store_history(old, options.history)
        old.redis.flushall()
        unanswered = iter(long_ago)
        contenders = {
            "gesa, large store": lambda work: run(stack, Gesa(), work, LIFE, old),
            _QUIX: partial(run, stack, Quix(sinks=True), stages=LIFE),
            "gesa": partial(run, stack, Gesa(), stages=LIFE),
            _PUBLISHING: partial(run, stack, Quix(sinks=False), stages=LIFE),
            "Kafka Streams": partial(run, stack, KafkaStreams(), stages=LIFE),
            "gesa, old actions": lambda _: run(stack, Gesa(), next(unanswered), [["outcomes"]], old),
            "Quix Streams, old actions": lambda _: run(stack, Quix(sinks=True), long_ago[0], APART)[1:],
        }
        pairs = [("gesa, large store", other) for other in (_QUIX, "Kafka Streams")]
        pairs += [("gesa", _PUBLISHING), ("gesa", _QUIX), ("gesa, old actions", "Quix Streams, old actions")]
        compare("A life", contenders, pairs, partial(Life, size), options)


def measure_parts(stack, options):
    _compare_with_quix(stack, "A life in parts", partial(LifeInParts, options.episodes // 2), options)


def measure_subjects(stack, options):
    _compare_with_quix(stack, "A life by subject", partial(LifeBySubject, options.episodes), options)


def measure_backlog(stack, options):
    short = Workload(options.episodes // _FAUST_SHARE, 0)
    contenders = {
        "gesa": partial(run, stack, Gesa(), stages=[BOTH]),
        "Kafka Streams": partial(run, stack, KafkaStreams(), stages=[BOTH]),
        _QUIX: partial(run, stack, Quix(sinks=True), stages=[BOTH]),
        _PUBLISHING: partial(run, stack, Quix(sinks=False), stages=[BOTH]),
        "gesa, input forwarded": partial(run, stack, Gesa(), stages=[BOTH], well_keyed=False),
        "stock Faust": lambda _: run_to_the_end(stack, "stock_faust", short),
        "reading and decoding only": partial(run_to_the_end, stack, "ceiling"),
    }
    pairs = [("gesa", other) for other in contenders if not other.startswith("gesa")]
    compare("A backlog", contenders, pairs, partial(Workload, options.episodes), options)


def compare(title, contenders, pairs, make_workload, options):
    stages = defaultdict(list)
    for seed in range(options.rounds):
        workload = make_workload(seed)
        for name, measure in contenders.items():
            if not options.only or name in options.only:
                stages[name].append(measure(workload))
                for cost, _ in stages[name][-1]:
                    progress(f"{name}: " + ", ".join(f"{k} {v:.1f}" for k, v in cost._asdict().items()))

    costs = {name: list(map(_pooled, rounds)) for name, rounds in stages.items()}
    columns = ["all_in", "worker", "engine", "redis", "wall", "megabytes"]
    print_table(
        [f"{title}, µs an event", "All in", "Worker", "Engine", "Redis", "Wall", "Worker, MB", "All in, by stage"],
        [
            [
                name,
                *(spread(getattr(cost, column) for cost in own) for column in columns),
                ", then ".join(spread(cost.all_in for cost, _ in stage) for stage in zip(*stages[name], strict=True)),
            ]
            for name, own in costs.items()
        ],
    )
    print_table(
        ["Throughput of", "Against", "All in", "With starts and warm-ups", "By worker CPU", "By wall time"],
        [
            [
                ours,
                theirs,
                *(_ratio(costs[ours], costs[theirs], column) for column in ("all_in", "with_starts", "worker", "wall")),
            ]
            for ours, theirs in pairs
            if ours in costs and theirs in costs
        ],
    )


def _compare_with_quix(stack, title, make_workload, options):
    contenders = {
        "gesa": partial(run, stack, Gesa(), stages=APART),
        _QUIX: partial(run, stack, Quix(sinks=True), stages=APART),
    }
    compare(title, contenders, [("gesa", _QUIX)], make_workload, options)


def _pooled(stages):
    events = sum(count for _, count in stages)
    means = Cost._make(sum(cost[at] * count for cost, count in stages) / events for at in range(len(Cost._fields)))
    return means._replace(megabytes=max(cost.megabytes for cost, _ in stages))


def _ratio(ours, theirs, column):
    return spread((getattr(b, column) / getattr(a, column) for a, b in zip(ours, theirs, strict=True)), 2)
