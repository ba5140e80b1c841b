"""Tunes an action's numbers, by Thompson sampling from a Gaussian process over them, the context and time."""

import random
from collections import OrderedDict
from typing import NamedTuple

import numpy as np

from gesa.blocking import unlocked
from gesa.policies.learned.design import Design
from gesa.policies.learned.encoding import Matrix
from gesa.policies.learned.process import GaussianProcess
from gesa.policies.learned.rewards import BULK, TAIL
from gesa.policies.learned.threads import one_thread
from gesa.policies.tuning import RESTLESS, Box
from gesa.retrieval.columns import Rows
from gesa.retrieval.features import PARAMETER, Floats

_MOST_TRIALS = 4000  # of an action, the latest
_MOST_TUNERS = 64
_LEAST_TRIALS = 8
_COLUMNS = 32  # of the context
_TRIED_FEATURES = 4
_SEARCHED, _SEARCH_LANDMARKS, _LANDMARKS = 700, 70, 160
_SHARPNESSES = 1.5, 2.5, 4.0, 6.5  # the cube's side in length scales
_REACHES = 0.25, 0.6  # the same for a standard deviation of the context
_EVIDENCE = 2.5  # a log Bayes factor
_BOLDNESS = 0.6  # of a sample's deviation, when cold
_SPREAD, _NEARBY = 192, 64  # points tried


class _Trials(NamedTuple):
    values: Floats  # by parameter and episode
    contexts: Matrix  # the last column is time
    rewards: Floats
    weights: Floats


class Tuner:
    """The evidence chooses the length scales, and which features move the best value."""

    def __init__(self, inputs: Floats, rewards: Floats, weights: Floats, features: Rows) -> None:
        """The inputs are the parameters, then the columns of these features."""
        self._size = size = inputs.shape[1] - len(features)
        weights = weights / weights.max()
        rewards = rewards - np.average(rewards, weights=weights)
        rewards /= rewards.std() or 1
        some = np.unique(np.linspace(0, len(rewards) - 1, _SEARCHED).astype(np.intp))
        sample = inputs[some], rewards[some], weights[some], self._landmarks(inputs, _SEARCH_LANDMARKS)
        scales = np.where(np.arange(inputs.shape[1]) < size, _SHARPNESSES[1], 0)
        best = GaussianProcess(*sample, scales)

        def improve(columns: Rows | int, options: tuple[float, ...], margin: float) -> None:
            nonlocal scales, best
            for option in options:
                trial = scales.copy()
                trial[columns] = option
                if (found := GaussianProcess(*sample, trial)).evidence <= best.evidence + margin:
                    break
                scales, best, margin = trial, found, 0

        residuals = (rewards - best.mean(inputs)) * weights
        for feature in _promising(inputs[:, :size], inputs[:, size:], residuals, features):
            improve(size + np.flatnonzero(features == feature), _REACHES, _EVIDENCE)
        for parameter in range(size):
            improve(parameter, _SHARPNESSES[2:], 0)
            if scales[parameter] == _SHARPNESSES[1]:
                improve(parameter, _SHARPNESSES[:1], _EVIDENCE)
        self._process = GaussianProcess(inputs, rewards, weights, self._landmarks(inputs, _LANDMARKS), scales)

    def draw(self, context: Floats, boldness: float, dice: np.random.Generator) -> Floats:
        """The best point of one plausible function, sought far and then near."""
        function, points = self._process.sample(boldness, dice), dice.uniform(-0.05, 1.05, (_SPREAD, self._size))
        for reach in 0.1, 0.03, 0:
            points = points.clip(0, 1)
            inputs = np.column_stack((points, np.tile(context, (len(points), 1))))
            best: Floats = points[(self._process.kernel(inputs) @ function).argmax()]
            points = np.vstack((best, best + reach * dice.standard_normal((_NEARBY, self._size))))
        return best

    def _landmarks(self, inputs: Floats, count: int) -> Floats:
        """Half are episodes. The others have their contexts but cover the box, so that untried parts stay in doubt."""
        landmarks = inputs[np.linspace(0, len(inputs) - 1, count).astype(np.intp)]
        steps = np.sqrt([2, 3, 5, 7, 11, 13, 17, 19][: self._size])
        landmarks[::2, : self._size] = np.outer(np.arange(len(landmarks[::2])), steps) % 1 * 1.1 - 0.05
        return landmarks


class Trials:
    """Keeps what tuners are fitted on, as the ranges are known only when a query names them."""

    def __init__(self, design: Design, targets: Floats, weights: Floats) -> None:
        own = {name: values for (name, _), values in design.table.own.items() if name.startswith(PARAMETER)}
        self._names = [name.removeprefix(PARAMETER) for name in own]
        self._projection, self._columns = design.projection, np.flatnonzero(~design.bends)[1 : _COLUMNS + 1]
        self._features = np.append(design.kinds[self._columns], -1)
        self._trials: dict[str, _Trials] = {}
        self._tuners: OrderedDict[tuple[str, object], tuple[Box, Tuner | None]] = OrderedDict()
        # A very bad value tells no more than a bad one, but a very good one is what is sought.
        rewards = targets[:, BULK] + (np.maximum(targets[:, TAIL], 0) if targets.shape[1] > TAIL else 0)
        for type, group in zip(design.table.types, design.groups, strict=True) if own else ():
            values = np.array([each[group] for each in own.values()])
            given = np.flatnonzero(~np.isnan(values).all(0))[-_MOST_TRIALS:]
            rows = group.start + given
            times = design.table.times[rows].searchsorted(design.table.times[rows], "right") / max(len(rows), 1)
            contexts = np.column_stack((design.matrix[rows][:, self._columns], 3.5 * (times - 1))).astype(np.float32)
            self._trials[type] = _Trials(values[:, given], contexts, rewards[rows], weights[rows])

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for each in self._trials.values() for array in each) + 250_000 * len(self._tuners)

    @property
    def in_use(self) -> list[tuple[str, Box]]:
        return [(type, box) for (type, _), (box, _) in self._tuners.items()]

    def draw(self, type: str, box: Box, values: Floats, heat: float, dice: random.Random) -> Floats:
        """A point of the box, for the situation with these features."""
        tuner = self.tuner(type, box)
        if tuner is None or dice.random() < RESTLESS + 0.2 * heat:
            return box.anywhere(dice)
        context = np.append(self._projection.row(values)[self._columns], 0)
        return tuner.draw(context, _BOLDNESS + (1 - _BOLDNESS) * heat, np.random.default_rng(dice.getrandbits(64)))

    def tuner(self, type: str, box: Box) -> Tuner | None:
        """Fitted on first use."""
        if (key := (type, box.ranges)) not in self._tuners:
            with unlocked(), one_thread():
                self._tuners[key] = box, self._fit(type, box)
            if len(self._tuners) > _MOST_TUNERS:
                self._tuners.popitem(last=False)
        return self._tuners[key][1]

    def _fit(self, type: str, box: Box) -> Tuner | None:
        if type not in self._trials or not set(box.names) <= set(self._names):
            return None
        values, contexts, rewards, weights = self._trials[type]
        points = box.points(values[[self._names.index(name) for name in box.names]].T)
        rows = np.flatnonzero((np.abs(points - 0.5) < 1).all(1))
        if len(rows) < _LEAST_TRIALS:
            return None
        return Tuner(np.column_stack((points[rows], contexts[rows])), rewards[rows], weights[rows], self._features)


def _promising(points: Floats, contexts: Floats, residuals: Floats, features: Rows) -> list[int]:
    """By score tests of each column, of its square, and of its products with the parameters."""
    contexts, points = contexts - contexts.mean(0), points - points.mean(0)
    scores = np.zeros(len(features))
    for terms in contexts, contexts**2, *(contexts * each[:, None] for each in points.T):
        terms = (terms - terms.mean(0)) * residuals[:, None]
        scores += np.square(terms.sum(0)) / (np.square(terms).sum(0) + 1e-9) - 1
    kinds, members = np.unique(features, return_inverse=True)
    scores = np.bincount(members, scores) / np.sqrt(np.bincount(members))
    return [int(kinds[at]) for at in np.argsort(-scores, kind="stable")[:_TRIED_FEATURES] if scores[at] > 1]
