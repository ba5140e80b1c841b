"""Choosing from free text: routing a bank's questions, and choosing between a small and a dear language model."""

import csv
import gzip
import re

import numpy as np

from benchmarks.harness import print_table
from benchmarks.learning.common import LATE, ask, empty_memory, mean_by_name, play_late, tell
from gesa.meaning.embedder import Embedder
from gesa.settings import Settings
from tests.support.public_data import PUBLIC_DATA
from tests.support.simulation import Simulation

_VW = "--epsilon 0.05", "--squarecb", "--squarecb --gamma_scale 1000"


def read_task(name):
    """The texts, whether each action succeeds on each, and the actions' costs."""
    with gzip.open(PUBLIC_DATA / "text" / f"{name}.csv.gz", "rt") as file:
        texts, *columns = zip(*list(csv.reader(file))[1:], strict=True)
    if name == "models":
        return texts, np.array(columns, float).T, np.array([0, 0.12])
    labels = np.unique(columns[0][:3000], return_inverse=True)[1]
    return texts[:3000], np.eye(labels.max() + 1)[labels], np.zeros(labels.max() + 1)


def gesa(task, vectors, _, dice):
    _, successes, costs = task
    simulation = Simulation(len(costs), 60 * np.arange(len(vectors)), embeddings=vectors)

    def learn(round, action):
        simulation.tell(round, 60 * (round + LATE), successes[round, action] - costs[action])

    simulation.play(dice, learn, step=8)
    return simulation.actions[:, None]


def by_words(task, *_):
    """Through the store, which has no model of embeddings."""
    texts, successes, costs = task
    with empty_memory(defaults={"reward_weights": {"cost": -1}}, embedding_model="./no-model") as memory:

        def choose(round):
            [slot] = ask(memory, round, {"text": texts[round]}, map(str, range(len(costs))))
            return int(slot.strategy.type), slot

        def learn(round, action, slot):
            tell(memory, round, slot, successes[round, action], metrics={"cost": costs[action]})

        return play_late(len(texts), choose, learn)


def vowpal_wabbit(task, vectors, settings, dice):
    from vowpalwabbit import Workspace

    (texts, successes, costs), (is_by_words, options) = task, settings
    workspace = Workspace(f"--cb_explore_adf --quiet -b 22 -q sa {options}")

    def choose(round):
        words = re.findall(r"\w+", texts[round].lower())
        shared = " ".join(words if is_by_words else (f"e{at}:{v:.3f}" for at, v in enumerate(vectors[round].tolist())))
        lines = [f"shared |s {shared}", *(f"|a a{action}" for action in range(len(costs)))]
        chances = np.maximum(workspace.predict(lines), 0)
        action = dice.choice(len(chances), p=chances / chances.sum())
        return action, chances[action], lines

    def learn(round, action, chance, lines):
        lines[action + 1] = f"0:{costs[action] - successes[round, action]}:{chance} {lines[action + 1]}"
        workspace.learn(lines)

    return play_late(len(texts), choose, learn)


def linucb(task, vectors, alpha, dice):
    _, successes, costs = task
    rows = np.column_stack((vectors, np.full(len(vectors), 0.5))).astype(np.float32)
    inverses = np.tile(np.eye(rows.shape[1], dtype=np.float32), (len(costs), 1, 1))
    sums = np.zeros(inverses.shape[:2])

    def choose(round):
        spreads = inverses @ rows[round]
        return (
            ((spreads * sums).sum(1) + alpha * np.sqrt(spreads @ rows[round]) + dice.random(len(sums)) / 1e6).argmax(),
        )

    def learn(round, action):
        spread = inverses[action] @ rows[round]
        inverses[action] -= np.outer(spread, spread / (1 + spread @ rows[round]))
        sums[action] += (successes[round, action] - costs[action]) * rows[round]

    return play_late(len(rows), choose, learn)


def gaussian_process(task, vectors, alpha, dice):
    """One for each action, as the inverse of its kernel's Cholesky factor, which grows by a row at a time."""
    (_, successes, costs), noise = task, 0.1 if len(task[2]) > 2 else 3
    seen, whitened = [[] for _ in costs], [[] for _ in costs]
    factors = np.zeros((len(costs), len(vectors), len(vectors)), np.float32)

    def loads(round, action):
        count = len(seen[action])
        return factors[action, :count, :count] @ np.exp(2 * (vectors[seen[action]] @ vectors[round] - 1))

    def choose(round):
        own = [loads(round, action) for action in range(len(costs))]
        bounds = [
            each @ rewards + alpha * max(1 - each @ each, 0) ** 0.5 for each, rewards in zip(own, whitened, strict=True)
        ]
        return ((bounds + dice.random(len(bounds)) / 1e6).argmax(),)

    def learn(round, action):
        own, count = loads(round, action), len(seen[action])
        spread = (1 + noise - own @ own) ** 0.5
        factors[action, count, : count + 1] = np.append(-own @ factors[action, :count, :count], 1) / spread
        whitened[action].append((successes[round, action] - costs[action] - own @ whitened[action]) / spread)
        seen[action].append(round)

    return play_late(len(vectors), choose, learn)


CONTENDERS = [
    ("gesa", gesa, None),
    ("gesa, by words", by_words, None),
    *(("VW, words", vowpal_wabbit, (True, each)) for each in _VW),
    *(("VW, embeddings", vowpal_wabbit, (False, each)) for each in _VW),
    *(("LinUCB", linucb, alpha) for alpha in (0.25, 0.5, 1, 2)),
    *(("Gaussian process", gaussian_process, alpha) for alpha in (0.5, 1, 2)),
]


def trial(task, vectors, contender, seed):
    _, play, settings = contender
    actions = [each[0] for each in play(task, vectors, settings, np.random.default_rng(seed))]
    return float((task[1] - task[2])[np.arange(len(actions)), actions].mean())


def measure(options):
    rows = []
    for name in "banking", "models":
        task = read_task(name)
        vectors = Embedder(Settings().embedding_model).embed(task[0])
        found = mean_by_name(trial, [task, vectors], CONTENDERS, options)
        found["The best single action"] = (task[1] - task[2]).mean(0).max()
        rows.append([name, *(f"{value:.3f}" for value in found.values())])
    print_table(["Mean reward", *found], rows)
