"""Plays every contender on every task, and reports the mean rewards."""

from collections import defaultdict
from itertools import product

import numpy as np

from benchmarks.harness import print_table, progress
from benchmarks.learning.common import run_all
from benchmarks.learning.players import RIVALS, rival
from benchmarks.learning.tasks import FEEDBACK, STABLE, TASKS, make_task
from tests.support.simulation import Simulation

PLAYERS = ["gesa", *RIVALS]
_SMOOTHING = 250


def play(feedback, task_name, name, seed, rounds):
    """The reward of each round."""
    task = make_task(task_name, feedback, seed, rounds)
    if name == "gesa":
        return _by_gesa(task, seed)
    due, rewards = defaultdict(list), []
    contender = rival(name, task, seed)
    for round in range(rounds):
        if round in due:
            contender.learn(due.pop(round), round)
        action = contender.choose(round)
        reward = float(task.rewards[round, action])
        rewards.append(reward)
        if (delay := int(task.delays[round, int(reward)])) > 0:
            due[round + delay].append((round, action, reward))
    return rewards


def _by_gesa(task, seed):
    columns = {name: [row[name] for row in task.features] for name in task.features[0]}
    simulation = Simulation(len(task.actions), 60 * np.arange(len(task.features)), columns)

    def tell(round, action):
        if (delay := int(task.delays[round, int(reward := task.rewards[round, action])])) > 0:
            simulation.tell(round, 60 * (round + delay), reward)

    simulation.play(np.random.default_rng([seed, 1]), tell, step=8)
    return task.rewards[np.arange(len(task.rewards)), simulation.actions]


def measure(options):
    for feedback in options.feedback:
        progress(feedback)
        seeds = options.seeds if feedback == FEEDBACK[0] else options.other_seeds
        games = product([feedback], TASKS, PLAYERS, range(seeds), [options.rounds])
        rewards = np.reshape(run_all(play, games, options), (len(TASKS), len(PLAYERS), seeds, -1))
        _report(feedback, rewards.mean((2, 3)))
        if feedback == FEEDBACK[0] and options.curves:
            _draw(rewards.mean(2), options.curves)


def _report(feedback, means):
    """The best rival is taken anew for each task."""
    table = np.column_stack((means, means[:, 0] - means[:, 1:].max(1)))
    table = np.vstack((table, table[: len(STABLE)].mean(0), table[len(STABLE) :].mean(0)))
    print_table(
        [feedback.capitalize(), *PLAYERS, "Lead over the best"],
        [
            [name, *(f"{value:.3f}" for value in row[:-1]), f"{row[-1]:+.3f}"]
            for name, row in zip([*TASKS, "mean, stable", "mean, flips"], table, strict=True)
        ],
    )


def _draw(rewards, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 6), layout="constrained")
    for axes, task, curves in zip(figure.subplots(2, len(STABLE), sharex=True).flat, TASKS, rewards, strict=True):
        for name, curve in zip(PLAYERS, curves, strict=True):
            smooth = np.convolve(curve, np.ones(_SMOOTHING))[: len(curve)]
            smooth /= np.minimum(np.arange(len(curve)) + 1, _SMOOTHING)
            axes.plot(range(50, len(curve)), smooth[50:], label=name, linewidth=2.2 if name == "gesa" else 1)
        axes.set_title(task)
    figure.supxlabel("round")
    figure.supylabel(f"mean reward over the last {_SMOOTHING} rounds")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=len(PLAYERS))
    figure.savefig(path, dpi=85, metadata={"Software": None})
