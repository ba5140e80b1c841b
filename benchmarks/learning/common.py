"""A store for one trial, and processes to run trials in."""

import multiprocessing
import tempfile
from contextlib import contextmanager

import numpy as np
from threadpoolctl import threadpool_limits

START = 1_780_000_000  # a round lasts a minute


@contextmanager
def empty_memory(**settings):
    import gesa

    with tempfile.TemporaryDirectory(prefix="gesa-bench-") as folder, gesa.open(folder, **settings) as memory:
        yield memory


LATE = 50  # rounds


def play_late(rounds, choose, learn):
    """`choose(round)` gives what it did and earned; `learn` is given the round and that, LATE rounds later."""
    played = []
    for round in range(rounds):
        if round >= LATE:
            learn(round - LATE, *played[round - LATE])
        played.append(choose(round))
    return played


def ask(memory, round, context, candidates, **fields):
    """Follows the advice."""
    advice = memory.recommend(
        {"domain": "bandit"} | context, candidates, id=str(round), as_of=START + 60 * round, **fields
    )
    for slot in advice.slots:
        memory.record_action(slot.event)
    return advice.slots


def tell(memory, round, slot, reward, **fields):
    observed = START + 60 * (round + LATE)
    memory.record_outcome({"episodeId": slot.event.id, "reward": float(reward), "observedAt": observed} | fields)


def mean_by_name(trial, task, contenders, options):
    """Each contender is a name, a function and settings; a name counts with its best settings. The first is gesa."""
    seeds = [options.seeds, *[options.other_seeds] * (len(contenders) - 1)]
    runs = [(*task, each, seed) for each, count in zip(contenders, seeds, strict=True) for seed in range(count)]
    means = [each.mean() for each in np.split(np.array(run_all(trial, runs, options)), np.cumsum(seeds)[:-1])]
    results = [(name, mean) for (name, *_), mean in zip(contenders, means, strict=True)]
    return {name: max(figure for own, figure in results if own == name) for name, _ in results}


def run_all(trial, arguments, options):
    with multiprocessing.get_context("spawn").Pool(options.processes, threadpool_limits, (1,)) as pool:
        return pool.starmap(trial, arguments, 1)
