"""How often the right action leads, and is drawn, in ordinary histories, imported and played live."""

from itertools import product

import numpy as np

from benchmarks.harness import print_table
from benchmarks.learning.common import empty_memory, run_all
from tests.support.worlds import WORLDS, Story, World

_LONGEST_LIVE = 12_000


def trial(name, seed):
    """Returns the shares of leaders and of draws that are right: imported, and then live. Then the table's score."""
    world, live = WORLDS[name], (np.nan, np.nan)
    story = Story(world, "imported", seed)
    if world.spoil is World().spoil:
        imported = story.simulate(is_live=False)
        live = story.simulate(is_live=True) if world.size <= _LONGEST_LIVE else live
    else:  # what is wrong with these events is met on their way through the store
        with empty_memory() as memory:
            story.load(memory)
            imported = story.score(memory)
    return *imported, *live, story.score_of_table()


def measure(options):
    names = options.only or list(WORLDS)
    scores = np.reshape(run_all(trial, product(names, range(options.seeds)), options), (len(names), -1, 5)).mean(1)
    print_table(
        ["History", "Imported: leading", "drawn", "Live: leading", "drawn", "A table of means"],
        [[name, *(f"{v:.2f}" if v == v else "" for v in row)] for name, row in zip(names, scores, strict=True)],
    )
