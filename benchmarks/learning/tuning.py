"""Regret in tuning 1 to 3 numbers from noisy rewards, with and without a context that moves the best values."""

from itertools import product

import numpy as np

from benchmarks.harness import print_table
from benchmarks.learning.common import ask, empty_memory, mean_by_name, play_late, tell

ROUNDS = 1000
_NOISE = 0.2
_WIDTH = 0.25  # of the hill, in ranges


class Hill:
    """The reward is 1 at the top. Of three features, one may move it."""

    def __init__(self, size, is_moved, seed):
        dice = np.random.default_rng(seed)
        self.size, self.contexts = size, dice.uniform(-1, 1, (ROUNDS, 3))
        self._tops = dice.uniform(0.3, 0.7, size) + is_moved * self.contexts[:, :1] * dice.choice([-0.25, 0.25], size)
        self._noise = dice.normal(0, _NOISE, ROUNDS)

    def worth(self, round, point):
        return float(np.exp(-np.square((point - self._tops[round]) / _WIDTH).sum() / 2))

    def reward(self, round, point):
        return self.worth(round, point) + self._noise[round]


def gesa(hill, _):
    candidate = {"type": "call", "tune": {f"p{at}": {"min": 0, "max": 100} for at in range(hill.size)}}
    with empty_memory() as memory:

        def choose(round):
            [slot] = ask(memory, round, {"features": dict(zip("xyz", hill.contexts[round], strict=True))}, [candidate])
            return np.array([slot.strategy.parameters[name] for name in candidate["tune"]]) / 100, slot

        return play_late(
            ROUNDS, choose, lambda round, point, slot: tell(memory, round, slot, hill.reward(round, point))
        )


def tpe(hill, studies):
    """It takes no context, so it may have a study for each part of the range of the feature that matters."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    own = [
        optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=at)) for at in range(studies)
    ]

    def choose(round):
        study = own[int((hill.contexts[round, 0] + 1) / 2 * studies)]
        attempt = study.ask()
        return np.array([attempt.suggest_float(f"p{at}", 0, 1) for at in range(hill.size)]), study, attempt

    return play_late(
        ROUNDS, choose, lambda round, point, study, attempt: study.tell(attempt, hill.reward(round, point))
    )


def cats(hill, settings):
    """It tunes one number, so each has its own."""
    from vowpalwabbit import Workspace

    options = "--cats {} --bandwidth {} --epsilon {} --min_value 0 --max_value 1 --quiet".format(*settings)
    workspaces = [Workspace(f"{options} --random_seed {at + 1}") for at in range(hill.size)]

    def choose(round):
        line = "| " + " ".join(f"x{at}:{value:.3f}" for at, value in enumerate(hill.contexts[round]))
        point, densities = np.array([each.predict(line) for each in workspaces]).T
        return point, densities, line

    def learn(round, point, densities, line):
        for workspace, value, density in zip(workspaces, point, densities, strict=True):
            workspace.learn(f"ca {value}:{-hill.reward(round, point)}:{density} {line}")

    return play_late(ROUNDS, choose, learn)


CONTENDERS = [
    ("gesa", gesa, None),
    *(("Optuna's TPE", tpe, studies) for studies in (1, 3)),
    *(("VW's CATS", cats, each) for each in product((8, 32), (0.07, 0.15), (0.05, 0.2, 0.5))),
]


def trial(size, is_moved, contender, seed):
    hill, (_, play, settings) = Hill(size, is_moved, seed), contender
    return np.mean([hill.worth(round, point) for round, (point, *_) in enumerate(play(hill, settings))]) - 1


def measure(options):
    rows = []
    for size, is_moved in product((1, 2, 3), (False, True)):
        found = mean_by_name(trial, [size, is_moved], CONTENDERS, options)
        ours, *theirs = found.values()
        name = f"{size} number{'s' * (size > 1)}{', moved by the context' * is_moved}"
        rows.append([name, *(f"{-each:.3f}" for each in found.values()), f"{ours / max(theirs) - 1:+.0%}"])
    print_table(["Regret a round", *found, "Against the better"], rows)
