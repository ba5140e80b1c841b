"""Plays gesa and its rivals on 16 labelled tables, with clean and with noisy rewards."""

from itertools import product

import numpy as np

from benchmarks.harness import print_table, progress
from benchmarks.learning.common import run_all
from benchmarks.learning.tables import BLOCK, RIVALS, make_game, table_names
from tests.support.simulation import Simulation


def gesa(game):
    columns = {name: column.to_numpy() for name, column in game.features.items()}
    simulation = Simulation(game.chances.shape[1], np.arange(len(game.luck)), columns)
    simulation.play(
        np.random.default_rng([game.seed, 1]),
        lambda round, action: simulation.tell(round, round, game.reward(round, action)),
        BLOCK,
    )
    return simulation.actions


PLAYERS = {"gesa": gesa} | RIVALS


def trial(name, is_noisy, player, seed):
    game = make_game(name, is_noisy, seed)
    return game.score(PLAYERS[player](game))


def measure(options):
    names = options.only or table_names()
    for is_noisy in False, True:
        progress(title := "Noisy" if is_noisy else "Clean")
        scores = run_all(trial, product(names, [is_noisy], PLAYERS, range(options.seeds)), options)
        report(title, names, np.reshape(scores, (len(names), len(PLAYERS), -1)))


def report(title, names, scores):
    """`scores` are by table, player and seed. Vowpal Wabbit counts with the better of its settings on each table."""
    better = scores[np.arange(len(names)), -2 + scores[:, -2:].mean(2).argmax(1)]
    scores = np.concatenate((scores[:, :-2], better[:, None]), axis=1)
    means = np.vstack((scores.mean(2), scores.mean((0, 2))))
    rows = [[name, *(f"{each:.3f}" for each in row)] for name, row in zip([*names, "mean"], means, strict=True)]
    print_table([title, *list(PLAYERS)[:-2], "Vowpal Wabbit"], rows)
    leads = (scores[:, 0] - scores[:, 1 + means[-1, 1:].argmax()]).mean(0)
    print(f"The lead over the best rival's mean is {leads.mean():+.4f} ± {leads.std() / len(leads) ** 0.5:.4f}.")
