"""The share of the attainable gain where outcomes come late, in parts or never, beside a table that waits."""

from itertools import product

import numpy as np

from benchmarks.harness import print_table
from benchmarks.learning.common import run_all
from tests.support.late_worlds import LATE_WORLDS, Visits


def trial(name, seed):
    """Returns the first and the last third's score, for gesa and then for the table."""
    gains = Visits(LATE_WORLDS[name], seed).by_learner(), Visits(LATE_WORLDS[name], seed).by_table()
    return np.reshape(gains, (2, 3, -1)).mean(2)[:, [0, 2]].T.ravel()


def measure(options):
    names = options.only or list(LATE_WORLDS)
    scores = np.reshape(run_all(trial, product(names, range(options.seeds)), options), (len(names), -1, 4)).mean(1)
    print_table(
        ["World", "gesa, first third", "Table", "gesa, last third", "Table"],
        [[name, *(f"{each:.2f}" for each in row)] for name, row in zip(names, scores, strict=True)],
    )
