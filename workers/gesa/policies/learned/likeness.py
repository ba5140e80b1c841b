"""What actions with like features share: one regression on their features, the context's, and products of the two."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gesa.messages.events import Action, Features
from gesa.policies.learned.design import Design
from gesa.policies.learned.encoding import Matrix
from gesa.policies.learned.examples import FeatureVector, as_vector
from gesa.policies.learned.table import Table
from gesa.retrieval.columns import Rows
from gesa.retrieval.features import ACTION, Floats, numbers_of

_MOST_TERMS = 400
_MOST_LEVELS = 100
_SAMPLE = 16_384
_MOST_DESCRIBED = 5000
_ROUNDS = 4
_PULL = 0.7  # of a group's variance towards that of its two features, in coefficients' worth of evidence


class Catalogue:
    """The terms of the regression, each a column of the context's times one of the action's. Column 0 of both is 1."""

    def __init__(self, table: Table, rewards: Floats) -> None:
        keys = [key for key in table.own if key[0].startswith(ACTION)]
        values, rows = np.array([table.own[key] for key in keys]), np.arange(len(table.arms))
        # An action that comes without features has those that it last had.
        latest = np.full(len(table.types), -1)
        np.maximum.at(latest, table.arms, np.where(described := ~np.isnan(values).all(0), rows, -1))
        values = values[:, np.where(described | (latest[table.arms] < 0), rows, latest[table.arms])]
        as_one = table._replace(types=[""], arms=table.arms * 0)
        contexts = Design(as_one, rewards, _MOST_LEVELS)
        actions = Design(as_one._replace(keys=keys, values=values, basis=None), rewards, _MOST_LEVELS)
        self.contexts, self._actions = contexts.projection, actions.projection
        self.matrices = contexts.matrix, actions.matrix  # needed only for fitting
        self.features = contexts.features
        self._choose_terms(contexts, actions, rewards)
        self.latest = np.pad(
            actions.matrix[np.where(latest < 0, table.arms.searchsorted(np.arange(len(latest))), latest)],
            ((0, 1), (0, 0)),
        ).astype(np.float64)
        self.latest[-1, 0] = 1  # by arm; the last is the average action
        self._described: dict[str, tuple[Features, bytes]] = {}

    def terms(self, contexts: NDArray[Any], actions: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(contexts[..., self.of_context] * actions[..., self.of_action])

    def row_of(self, arm: int, situation: FeatureVector) -> Floats:
        """Of the action in an example."""
        values = self._actions.values(situation)
        return self.latest[min(arm, len(self.latest) - 1)] if np.isnan(values).all() else self._actions.row(values)

    def rows_of(self, actions: list[Action], arms: Rows) -> Floats:
        """A catalogue changes little from query to query, so its rows are kept."""
        if len(self._described) > _MOST_DESCRIBED:
            self._described.clear()
        held = self._described
        if fresh := [a for a in actions if a.features and held.get(a.type, (None,))[0] != a.features]:
            values = np.array([self._actions.values(as_vector(numbers_of(each))) for each in fresh])
            for each, row in zip(fresh, self._actions.rows(values.T), strict=True):
                held[each.type] = each.features or {}, row.tobytes()
        rows = self.latest[np.minimum(arms, len(self.latest) - 1)]
        if given := [at for at, each in enumerate(actions) if each.features]:
            rows[given] = np.frombuffer(b"".join([held[actions[at].type][1] for at in given])).reshape(len(given), -1)
        return rows

    def most_like(self, row: Floats) -> int:
        """Of the arms that were fitted."""
        return int(np.square(self.latest[:-1] - row).sum(1).argmin())

    def _choose_terms(self, contexts: Design, actions: Design, rewards: Floats) -> None:
        """Every column alone, and the products of the pairs of features that score tests favour."""
        stride = len(rewards) // _SAMPLE + 1
        x, z = contexts.matrix[::stride], actions.matrix[::stride]
        alone = np.column_stack((x, z)).astype(np.float64)
        fitted = alone @ np.linalg.solve(alone.T @ alone + 10 * np.eye(alone.shape[1]), alone.T @ rewards[::stride])
        scaled = x * (rewards[::stride] - fitted).astype(np.float32)[:, None]
        scores = np.square(scaled.T @ z) / (np.square(scaled).T @ np.square(z) + 1e-3) - 1
        kinds = [np.unique(each.kinds, return_inverse=True)[1] for each in (contexts, actions)]
        groups = kinds[0][:, None] * (kinds[1].max() + 1) + kinds[1]
        merits = (np.bincount(groups.ravel(), scores.ravel()) / np.sqrt(np.bincount(groups.ravel())))[
            groups
        ] + scores / 2
        merits[contexts.bends] = merits[:, actions.bends] = -np.inf
        merits[0] = merits[:, 0] = np.inf
        chosen = np.argsort(-merits, None, kind="stable")[: min(_MOST_TERMS, np.count_nonzero(merits > -np.inf))]
        self.of_context, self.of_action = np.unravel_index(chosen, merits.shape)
        self.kinds = kinds[0][self.of_context], kinds[1][self.of_action]
        self.groups = np.unique(groups.ravel()[chosen], return_inverse=True)[1]
        self.is_product = is_product = (self.of_context > 0) & (self.of_action > 0)
        self.prior = np.where(is_product, 0.15 / max(is_product.sum(), 10), 0.3 / (~is_product).sum())
        self.prior[contexts.bends[self.of_context] | actions.bends[self.of_action]] *= 0.2


class Shared(NamedTuple):
    """By candidate."""

    targets: Floats
    variances: Floats  # that bear on the choice among them
    shared_variance: float


class Likeness:
    """A Bayesian ridge regression, in which the evidence decides how much each pair of features may matter."""

    def __init__(self, catalogue: Catalogue, targets: Floats, weights: Floats) -> None:
        self._catalogue, size = catalogue, len(catalogue.groups)
        parts = [slice(start, start + _SAMPLE) for start in range(0, len(weights), _SAMPLE)]
        gram, crosses = np.zeros((size, size)), np.zeros((size, targets.shape[1]))
        for some in parts:
            roots = np.sqrt(weights[some]).astype(np.float32)[:, None]
            terms = self._terms(some) * roots
            gram += terms.T @ terms
            crosses += terms.T @ (targets[some] * roots).astype(np.float32)
        variances, self._noise, squares = catalogue.prior, 0.8, float(weights @ np.square(targets[:, 0]))
        for _ in range(_ROUNDS):
            inverse = np.linalg.inv(gram + np.diag(self._noise / variances))
            coefficients = inverse @ crosses
            used, reward = np.maximum(1 - inverse.diagonal() * self._noise / variances, 0), coefficients[:, 0]
            unexplained = squares - reward @ (2 * crosses[:, 0] - gram @ reward)
            self._noise = max(float(unexplained + 2) / (max(float(weights.sum() - used.sum()), 0) + 2), 0.05)
            variances = self._variances(np.square(reward), used)
        self.freedom = float(used.sum())
        self._as_fitted = coefficients, inverse * self._noise
        self.fitted = np.concatenate([self._terms(some) @ coefficients for some in parts])
        self.explained = np.square(reward) * gram.diagonal() / weights.sum()  # by term
        self.unlearn()

    @property
    def nbytes(self) -> int:
        return 2 * self._covariance.nbytes + self._catalogue.latest.nbytes

    def predict(self, values: Floats, actions: Floats) -> Shared:
        catalogue = self._catalogue
        loads = np.zeros((len(catalogue.groups), actions.shape[1]))
        loads[np.arange(len(loads)), catalogue.of_action] = catalogue.contexts.row(values)[catalogue.of_context]
        covariance, mean = loads.T @ self._covariance @ loads, actions.mean(0)
        variances = (((actions - mean) @ covariance) * (actions - mean)).sum(1)
        return Shared(actions @ (loads.T @ self._coefficients), variances, float(mean @ covariance @ mean))

    def learn(self, values: Floats, action: Floats, targets: Floats, weight: float) -> Floats:
        """A Kalman step. Returns what it predicts afterwards."""
        terms = self._catalogue.terms(self._catalogue.contexts.row(values), action)
        spread = self._covariance @ terms
        gain = spread / (self._noise / weight + spread @ terms)
        self._coefficients += np.outer(gain, targets - terms @ self._coefficients)
        self._covariance -= np.outer(gain, spread)
        return np.asarray(terms @ self._coefficients)

    def unlearn(self) -> None:
        self._coefficients, self._covariance = (each.copy() for each in self._as_fitted)

    def _terms(self, rows: slice) -> Matrix:
        return self._catalogue.terms(*(each[rows] for each in self._catalogue.matrices))

    def _variances(self, squares: Floats, used: Floats) -> Floats:
        """MacKay's step by group. A product probably matters as far as its two features' other products do."""
        catalogue, expected, is_product = self._catalogue, self._catalogue.prior, self._catalogue.is_product
        for pool, pull in (
            (is_product * 1, 3),
            *((kinds * is_product, 2) for kinds in catalogue.kinds),
            (catalogue.groups, _PULL),
        ):
            expected = (
                expected * ((np.bincount(pool, squares / expected) + pull) / (np.bincount(pool, used) + pull))[pool]
            )
        return np.asarray(expected.clip(1e-7, 10))
