"""How much of the traffic the best action has during and after a failure."""

from itertools import product

import numpy as np

from benchmarks.harness import print_table
from benchmarks.learning.common import run_all
from tests.support.incidents import play_incident

INCIDENTS = {
    "the best fails for 100 decisions": ([0], 100),
    "the best fails for 1,000": ([0], 1000),
    "all fail for 100": ([0, 1, 2, 3], 100),
}


def trial(name, seed):
    down, rounds = INCIDENTS[name]
    shares = play_incident(seed, down, rounds, 500)
    return shares[50:rounds].mean(), shares[rounds:].mean(), shares[-50:].mean() > 0.5


def measure(options):
    scores = np.reshape(run_all(trial, product(INCIDENTS, range(options.seeds)), options), (len(INCIDENTS), -1, 3))
    print_table(
        ["The best action's share", "From the 50th failure", "In the next 500", "Runs in which it leads by then"],
        [[name, *(f"{each:.0%}" for each in row)] for name, row in zip(INCIDENTS, scores.mean(1), strict=True)],
    )
