"""The rivals. Each chooses an action for a round, and is later told its reward."""

import numpy as np

VOWPAL_WABBIT = {
    "VW epsilon": "--epsilon 0.02",
    "VW SquareCB": "--squarecb --gamma_scale 100",
    "VW SquareCB, default": "--squarecb",
}
_GAMMA = 15  # LightGBM's settings are the best of a few, tried on the stable tasks
_BOOSTING = {"num_leaves": 8, "min_data_in_leaf": 2, "min_data_in_bin": 1, "num_threads": 1, "verbose": -1}


class VowpalWabbit:
    """Contextual bandits with action-dependent features, crossed with the context. It gets standardised numbers."""

    def __init__(self, task, seed, options):
        from vowpalwabbit import Workspace

        self.workspace = Workspace(f"--cb_explore_adf -q sa --quiet --random_seed {seed} {options}")
        self._contexts = [
            "shared |s " + " ".join(f"{k}={v}" if isinstance(v, str) else f"{k}:{v:.5g}" for k, v in row.items())
            for row in _standardised(task.features)
        ]
        self._actions = [f"|a {number}_" for number in range(len(task.actions))]
        self._dice = np.random.default_rng(seed)
        self._chances = {}

    def lines(self, round):
        return [self._contexts[round], *self._actions]

    def choose(self, round):
        chances = np.array(self.workspace.predict(self.lines(round)))
        action = self._dice.choice(len(chances), p=chances / chances.sum())
        self._chances[round] = chances[action]
        return action

    def learn(self, feedback, _):
        for round, action, reward in feedback:
            lines = self.lines(round)
            lines[action + 1] = f"0:{-reward}:{self._chances.pop(round)} {lines[action + 1]}"
            self.workspace.learn(lines)


class LinUCB:
    """It gets standardised numbers, a column for each string, and an intercept."""

    def __init__(self, task, seed):
        from mabwiser.mab import MAB, LearningPolicy
        from sklearn.feature_extraction import DictVectorizer

        rows = DictVectorizer(sparse=False).fit_transform(_standardised(task.features))
        self._contexts = np.column_stack((rows, np.ones(len(rows))))
        self._bandit = MAB(list(range(len(task.actions))), LearningPolicy.LinUCB(alpha=1), seed=seed)
        self._dice = np.random.default_rng(seed)
        self._has_learned = False

    def choose(self, round):
        if not self._has_learned:
            return self._dice.integers(len(self._bandit.arms))
        return self._bandit.predict(self._contexts[round : round + 1])

    def learn(self, feedback, _):
        rounds, actions, rewards = map(np.array, zip(*feedback, strict=True))
        self._bandit.partial_fit(actions, rewards, self._contexts[rounds])
        self._has_learned = True


class LightGBM:
    """Boosted trees for each action, refitted on all its rounds as they grow, with SquareCB's exploration."""

    def __init__(self, task, seed):
        from sklearn.feature_extraction import DictVectorizer

        self._contexts = DictVectorizer(sparse=False).fit_transform(task.features)
        self._seen = [[] for _ in task.actions]
        self._fitted = [0] * len(task.actions)
        self._predictions = np.full((len(task.features), len(task.actions)), 0.5)
        self._dice = np.random.default_rng(seed)

    def choose(self, round):
        gaps = self._predictions[round].max() - self._predictions[round]
        best = self._dice.choice(np.flatnonzero(gaps == 0))
        chances = 1 / (len(gaps) + _GAMMA * sum(self._fitted) ** 0.5 * gaps)
        chances[best] += 1 - chances.sum()
        return self._dice.choice(len(chances), p=chances)

    def learn(self, feedback, now):
        import lightgbm

        for round, action, reward in feedback:
            self._seen[action].append((round, reward))
        for action, seen in enumerate(self._seen):
            if len(seen) >= 1.08 * self._fitted[action] + 4:
                rounds, rewards = np.array(seen).T
                data = lightgbm.Dataset(self._contexts[rounds.astype(int)], rewards, params=_BOOSTING)
                predictions = lightgbm.train(_BOOSTING, data, 40).predict(self._contexts[now:], num_threads=1)
                self._predictions[now:, action], self._fitted[action] = predictions, len(seen)


RIVALS = [*VOWPAL_WABBIT, "LinUCB", "LightGBM"]


def rival(name, task, seed):
    if name in VOWPAL_WABBIT:
        return VowpalWabbit(task, seed, VOWPAL_WABBIT[name])
    return {"LinUCB": LinUCB, "LightGBM": LightGBM}[name](task, seed)


def _standardised(rows):
    columns = {name: [row[name] for row in rows] for name, value in rows[0].items() if not isinstance(value, str)}
    moments = {name: (np.mean(values), np.std(values) or 1) for name, values in columns.items()}
    return [row | {name: (row[name] - mean) / scale for name, (mean, scale) in moments.items()} for row in rows]
