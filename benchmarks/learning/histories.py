"""How often the right action leads in ordinary histories, imported and played live."""

from itertools import product

import numpy as np

from benchmarks.harness import print_table, progress
from benchmarks.learning.common import empty_memory, run_all
from tests.support.worlds import WORLDS, Story, World

_LONGEST_LIVE = 12_000


def trial(name, seed):
    world, live = WORLDS[name], np.nan
    with empty_memory() as memory:
        story = Story(world, "imported", seed)
        story.load(memory)
        imported = story.score(memory)
        if world.size <= _LONGEST_LIVE and world.spoil is World().spoil:
            story = Story(world, "live", seed)
            story.play(memory)
            live = story.score(memory)
    progress(f"{name}, seed {seed}: {imported:.2f} {live:.2f}")
    return imported, live, story.score_of_table()


def measure(options):
    names = options.only or list(WORLDS)
    scores = np.reshape(run_all(trial, product(names, range(options.seeds)), options), (len(names), -1, 3)).mean(1)
    print_table(
        ["History", "Imported", "Live", "A table of means"],
        [[name, *(f"{v:.2f}" if v == v else "" for v in row)] for name, row in zip(names, scores, strict=True)],
    )
