"""Labelled tables as bandits, with feedback in blocks of 50 rounds, and the rivals that play them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tests.support.public_data import PUBLIC_DATA

BLOCK = 50


class Game(NamedTuple):
    features: pd.DataFrame
    chances: np.ndarray  # of a reward, by round and action
    luck: np.ndarray  # by round
    is_noisy: bool
    seed: int

    def standardised(self):
        columns = pd.get_dummies(self.features).astype(float)
        return ((columns - columns.mean()) / columns.std()).fillna(0).to_numpy()

    def reward(self, round, action):
        return (self.luck[round] < self.chances[round, action]) * 1.0

    def score(self, actions):
        return float(self.chances[np.arange(len(actions)), actions].mean())

    def blocks(self):
        return [range(first, min(first + BLOCK, len(self.luck))) for first in range(0, len(self.luck), BLOCK)]


def table_names():
    return sorted(path.name.removesuffix(".csv.gz") for path in (PUBLIC_DATA / "tables").glob("*.csv.gz"))


def make_game(name, is_noisy, seed):
    """The right label pays 1. If it is noisy, that pays with chance 0.5, and any other with 0.15."""
    dice, table = np.random.default_rng(seed), pd.read_csv(PUBLIC_DATA / "tables" / f"{name}.csv.gz")
    table = table.iloc[dice.permutation(len(table))]
    labels = pd.factorize(table["label"], sort=True)[0]
    right = np.eye(labels.max() + 1)[labels]
    chances = 0.15 + 0.35 * right if is_noisy else right
    return Game(table.drop(columns="label"), chances, dice.random(len(table)), is_noisy, seed)


def vowpal_wabbit(game, options):
    from vowpalwabbit import Workspace

    workspace, dice = Workspace(f"--cb_explore_adf --quiet -q sa {options}"), np.random.default_rng(game.seed)
    shared = ["shared |s " + " ".join(f"f{at}:{v:.3f}" for at, v in enumerate(row)) for row in game.standardised()]
    offered, actions = [f"|a a{action}" for action in range(game.chances.shape[1])], []
    for block in game.blocks():
        chances = np.maximum([workspace.predict([shared[round], *offered]) for round in block], 0)
        for round, own in zip(block, chances, strict=True):
            actions.append(action := dice.choice(len(own), p=own / own.sum()))
            lines = [shared[round], *offered]
            lines[action + 1] = f"0:{-game.reward(round, action)}:{own[action]} {offered[action]}"
            workspace.learn(lines)
    return actions


def linucb(game):
    rows, width = np.column_stack((game.standardised(), np.ones(len(game.luck)))), game.chances.shape[1]
    inverses = np.tile(np.diag([0.1] * (rows.shape[1] - 1) + [1]), (width, 1, 1))
    sums, dice, actions = np.zeros(inverses.shape[:2]), np.random.default_rng(game.seed), []
    for block in game.blocks():
        spreads = rows[block] @ inverses
        bounds = np.einsum("ari,ai->ra", spreads, sums) + 0.5 * np.einsum("ari,ri->ra", spreads, rows[block]) ** 0.5
        for round, action in zip(block, (bounds + dice.random(bounds.shape) * 1e-9).argmax(1), strict=True):
            spread = inverses[action] @ rows[round]
            inverses[action] -= np.outer(spread, spread / (1 + spread @ rows[round]))
            sums[action] += game.reward(round, action) * rows[round]
            actions.append(action)
    return actions


def forest(game):
    """Twenty extremely randomised trees for each action, with a bonus for those that were seldom tried."""
    from sklearn.ensemble import ExtraTreesRegressor

    rows, scores, dice = game.standardised(), np.ones(game.chances.shape), np.random.default_rng(game.seed)
    actions, fitted = np.empty(0, int), 0
    for block in game.blocks():
        actions = np.append(actions, (scores[block] + dice.random(scores[block].shape) * 1e-6).argmax(1))
        if block.stop < len(rows) and (block.stop <= 500 or block.stop % 100 == 0):
            for action in np.unique(actions[fitted:]):
                own = np.flatnonzero(actions == action)
                trees = ExtraTreesRegressor(
                    20, min_samples_leaf=5 if game.is_noisy else 1, max_features=0.5, random_state=game.seed
                ).fit(rows[own], game.reward(own, action))
                scores[block.stop :, action] = trees.predict(rows[block.stop :]) + len(own) ** -0.5
            fitted = block.stop
    return actions


RIVALS = {
    "forest": forest,
    "LinUCB": linucb,
    "VW epsilon": lambda game: vowpal_wabbit(game, "--epsilon 0.02"),
    "VW SquareCB": lambda game: vowpal_wabbit(game, "--squarecb --gamma_scale 100"),
}
