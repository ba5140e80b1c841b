"""Switches each mechanism off in turn, and compares the reward that is earned live where it should matter most."""

from functools import cache, partial
from itertools import product
from unittest.mock import patch

import numpy as np

from benchmarks.harness import print_table, progress
from benchmarks.learning import bakeoff
from benchmarks.learning.common import run_all
from benchmarks.learning.tables import table_names
from benchmarks.learning.texts import read_task
from gesa.learning import parameters
from gesa.meaning.embedder import Embedder
from gesa.settings import Settings
from tests.support.incidents import play_incident
from tests.support.late_worlds import LATE_WORLDS, Visits
from tests.support.simulation import Simulation
from tests.support.worlds import WORLDS, Story


def _late(name, seed, **changes):
    return Visits(LATE_WORLDS[name]._replace(**changes), seed).by_learner().mean()


def _history(name, seed, **changes):
    return Story(WORLDS[name]._replace(**changes), "", seed).play()


def _tables(seed):
    names = table_names()
    return bakeoff.trial(names[seed % len(names)], False, "gesa", seed)


@cache
def _questions():
    texts, successes, _ = read_task("banking")
    return Embedder(Settings().embedding_model).embed(texts[:1000]), successes[:1000]


def _banking(seed):
    dice = np.random.default_rng(seed)
    order = dice.permutation(1000)
    vectors, successes = (each[order] for each in _questions())
    simulation = Simulation(successes.shape[1], np.arange(1000), embeddings=vectors)
    chances = simulation.play(dice, lambda round, action: simulation.tell(round, round, successes[round, action]), 50)
    return (chances * successes).sum(1).mean()


# Each gives a score for a seed: the share of the attainable gain, or for tables and texts the mean reward.
TASKS = {
    "the best is the slowest": partial(_late, "the best is the slowest", decisions=3000),
    "orders, then refunds": partial(_late, "orders, then refunds", decisions=3000),
    "a number among idle ones": partial(_late, "orders, and the topic is a number among idle ones", decisions=3000),
    "thumbs from few": partial(_late, "thumbs from few, and more from the unhappy"),
    "nightly dip": partial(_history, "nightly dip", size=2000),
    "a long outage": partial(_history, "control", size=2500, level=lambda passed: not 0.3 < passed < 0.6),
    "all change": partial(_history, "all change", size=3000, moved=lambda passed, _: passed > 0.5),
    "two topics change": partial(_history, "control", size=3000, moved=lambda passed, at: passed > 0.5 and at < 2),
    "40 topics": partial(_history, "control", size=3000, topics=40),
    "skewed revenue": partial(_history, "skewed revenue", size=2000),
    "a recovery": lambda seed: play_incident(seed, [0], 100, 500)[100:].mean(),
    "the tables in turn": _tables,
    "questions to a bank": _banking,
}
# Each has a task, and the constants that switch it off.
MECHANISMS = [
    ("speeds of news", "the best is the slowest", {"TIMING_GAIN": 1}),
    ("developing parts", "orders, then refunds", {"MINOR_KIND": 1}),
    ("knots", "a number among idle ones", {"FEW_NUMBERS": 0}),
    ("more optimism for the neglected", "thumbs from few", {"NEGLECT": 0}),
    ("more optimism among texts", "questions to a bank", {"TEXT_OPTIMISM": 0}),
    ("the level", "nightly dip", {"LEVEL_PENALTY": 1e9}),
    ("the level", "a long outage", {"LEVEL_PENALTY": 1e9}),
    ("examining falls", "all change", {"LEAST_FALL": 1}),
    ("examining falls", "nightly dip", {"LEAST_FALL": 1}),
    ("finding changes", "two topics change", {"MOST_CHANGES": 0}),
    ("tables of effects", "40 topics", {"MOST_TABLES": 0}),
    ("winsorising", "skewed revenue", {"HEAVY_TAIL": 1e9}),
    ("testing an action that is down", "a recovery", {"PROBES": 0}),
    ("neighbours", "the tables in turn", {"KERNEL_SCORE": 1e9}),
    ("neighbours", "questions to a bank", {"KERNEL_SCORE": 1e9}),
    ("rivalry", "the tables in turn", {"RIVALRIES": (0,)}),
    ("the forest", "the tables in turn", {"FOREST_NOISE": 0}),
]


def trial(task, constants, seed):
    with patch.dict(vars(parameters), constants):
        return TASKS[task](seed)


def measure(options):
    seeds, whole, rows = range(2 * options.seeds), {}, []
    for name, task, constants in (each for each in MECHANISMS if not options.only or each[0] in options.only):
        if task not in whole:
            whole[task] = np.array(run_all(trial, product([task], [{}], seeds), options))
        gains = whole[task] - run_all(trial, product([task], [constants], seeds), options)
        gain = f"{gains.mean():+.3f} ± {gains.std(ddof=1) / len(gains) ** 0.5:.3f}"
        rows.append([name, task, f"{whole[task].mean():.3f}", gain])
        progress(", ".join(rows[-1]))
    print_table([f"Mechanism, {len(seeds)} seeds", "Task", "With all", "Its gain, with the standard error"], rows)
