"""Plays the learner on arrays, with no store."""

import numpy as np

from gesa.learning import Candidates, Contexts, Dataset, Features, News, fit
from gesa.learning.exploration import probabilities
from gesa.policies.cooling import steady_temperature
from gesa.policies.signals import ends_cold_start, may_end_cold_start

BLOCK = 32  # rounds; as many as lie between two fits of a domain with thousands of episodes


def features_of(columns, rows):
    """Takes columns by name, of numbers or of strings."""
    arrays = [np.asarray(each) for each in columns.values()]
    are_numbers = np.array([each.dtype.kind in "if" for each in arrays], bool)
    values = [a if n else np.unique(a, return_inverse=True)[1] for a, n in zip(arrays, are_numbers, strict=True)]
    return Features(tuple(columns), are_numbers, np.array(values, float) if arrays else np.empty((0, rows)))


class Simulation:
    """The contexts and times of all the rounds are given at the start. `offers` are the actions' features.

    Contexts beyond the last time can be asked about, but are never played.
    """

    def __init__(self, size, times, columns=None, embeddings=None, offers=None, **options):
        self.times, self._options = np.asarray(times, float), options
        self._features, self._offers = features_of(columns or {}, len(times)), features_of(offers or {}, size)
        self._embeddings = (
            np.empty((self._features.values.shape[1], 0), np.float32) if embeddings is None else embeddings
        )
        self._types = tuple(f"a{number}" for number in range(size))
        self.actions, self.slots = np.full(len(times), -1), np.zeros(len(times), np.intp)
        self._heard, self._news, self._totals = np.empty((0, 6)), [], {}
        self.model = None

    def tell(self, round, time, reward=None, success=None, part=None):
        """It is heard once that time has come. A decision's news must be told in the order of time."""
        total = self._totals[round] = self._totals.get(round, 0) + (float(success) if reward is None else reward)
        is_stated = success is not None and not part
        self._news.append((round, time, total, success if is_stated else total > 0, is_stated, bool(part)))

    def dataset(self, count=None, now=np.inf, since=-np.inf):
        """Returns what is known by then of the first rounds. `since` leaves out those with no later event."""
        heard = self._heard = np.concatenate((self._heard, np.reshape(self._news, (-1, 6))))
        times, self._news = self.times[:count], []
        heard = heard[(heard[:, 1] <= now) & (heard[:, 0] < len(times))]
        rounds, observed, rewards, *flags = heard[np.argsort(heard[:, 0], kind="stable")].T
        self._newest, rounds = max(times[-1], observed.max(initial=-np.inf)), rounds.astype(np.intp)
        rows = np.union1d(np.flatnonzero(times > since), rounds[observed > since])
        news = News(rows.searchsorted(rounds), observed - times[rounds], rewards, *(each > 0 for each in flags))
        actions, times = self.actions[rows], times[rows]
        features = self._features._replace(values=self._features.values[:, rows]), self._embeddings[rows]
        offers = self._offers._replace(values=self._offers.values[:, actions]), Features.none(len(rows))
        figures = actions, times, self._newest - times, np.ones(len(rows)), *features, *offers, self.slots[rows]
        # As in a store, an action is unknown until it is taken.
        known = self._known if np.isfinite(since) else np.empty(0, np.intp)
        self._taken = np.append(known, np.setdiff1d(actions, known))
        figures = self._places(actions), *figures[1:]
        return Dataset(
            tuple(self._types[each] for each in self._taken),
            *figures,
            news.take(np.isin(rounds, rows)),
            **self._options,
        )

    def refit(self, count=None, now=np.inf):
        dataset = self.dataset(count, now)
        self._known = self._taken
        self._answered, self._fitted_at = int(dataset.are_answered.sum()), self._newest
        self.model = self._fitted = fit(dataset) if may_end_cold_start(self._answered, len(dataset.actions)) else None
        if self.model and not ends_cold_start(self.model, self._answered):
            self.model = self._fitted = None
        return self.model

    def catch_up(self, count=None, now=np.inf):
        """Learns what has been heard since the fit."""
        later = self.dataset(count, now, self._fitted_at)
        self.model = self._fitted.learn(later, self._newest - self._fitted_at)
        return self.model

    def predict(self, rounds, offered=None):
        offered = np.arange(len(self._types)) if offered is None else offered
        contexts = Contexts(self._features.values[:, rounds], self._embeddings[rounds])
        return self.model.predict(contexts, Candidates(self._places(offered), self._offers.values[:, offered]))

    def chances(self, rounds, offered=None):
        """Returns the probabilities by round and candidate, from the last fit."""
        offered = np.arange(len(self._types)) if offered is None else offered
        if self.model is None:
            return np.full((len(rounds), len(offered)), 1 / len(offered))
        return probabilities(*self._figures(rounds, offered), self._heat)

    def slates(self, rounds, offered, count, dice):
        """Draws so many places in `offered` for each round, each from those that are left."""
        left, chosen = np.tile(np.arange(len(offered)), (len(rounds), 1)), []
        if self.model is None:
            return dice.permuted(left, axis=1)[:, :count]
        figures = np.broadcast_arrays(*self._figures(rounds, offered))
        for _ in range(count):
            chances = probabilities(*(np.take_along_axis(each, left, 1) for each in figures), self._heat)
            chosen.append(np.take_along_axis(left, draw(chances, dice)[:, None], 1))
            left = left[left != chosen[-1]].reshape(len(rounds), -1)
        return np.hstack(chosen)

    def play(self, dice, tell, block=BLOCK, step=None, start=0):
        """Follows the advice, and returns the chances of every round. `tell(round, action)` is to tell its news.

        It refits before each block of rounds, and catches up before each step within one.
        """
        played, step = [], step or block
        for first in range(start, len(self.times), step):
            rounds = np.arange(first, min(first + step, len(self.times)))
            if first and (self.model is None or (first - start) % block == 0 or (first < 256 and step < block)):
                self.refit(first, self.times[first])
            elif first:
                self.catch_up(first, self.times[first])
            played.append(chances := self.chances(rounds))
            self.actions[rounds] = draw(chances, dice)
            for round in rounds.tolist():
                tell(round, int(self.actions[round]))
        return np.concatenate(played)

    @property
    def _heat(self):
        return steady_temperature("standard", self._answered) / 100

    def _figures(self, rounds, offered):
        predicted, places = self.predict(rounds, offered), self._places(offered)
        return predicted.means, predicted.variances, self.model.optimism(places), self.model.trial_shares(places)

    def _places(self, actions):
        places = np.full(len(self._types), -1)
        places[self._taken] = np.arange(len(self._taken))
        return places[actions]


def draw(chances, dice):
    return (chances.cumsum(1)[:, :-1] < dice.random((len(chances), 1))).sum(1)
