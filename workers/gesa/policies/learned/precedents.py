"""Finds the episodes to cite: those of an action that share the features that drive the model."""

import numpy as np

from gesa.policies.learned.encoding import Matrix, centre_and_scale
from gesa.policies.learned.examples import Example
from gesa.policies.learned.regression import Regression
from gesa.policies.learned.table import Table, citation_at
from gesa.policies.wording import readable
from gesa.retrieval.columns import DETAILED
from gesa.retrieval.features import Floats
from gesa.retrieval.reader import Citation

_FEATURES_HELD = 12
_FEATURES_COMPARED = 5
_MOST_COMPARED = 3000  # of an action's episodes, the latest
_SHARPNESS = 10
_DRIVES = 0.2  # the share of the importance from which a feature is said to drive the choice


class Precedents:
    """Holds the most important features of every fitted episode, with room for more."""

    def __init__(self, table: Table, regression: Regression, weights: Floats, room: int) -> None:
        self._features = np.argsort(-regression.importance[: table.components.start], kind="stable")[:_FEATURES_HELD]
        self._importance = regression.importance[self._features] + 1e-3
        self.names = [readable(table.keys[feature][0]) for feature in self._features]
        codes = {f.feature for each in regression.tables for f in each.factors if f.exact and len(f.edges) > 8}
        self._is_name = np.array([not table.keys[each][1] or each in codes for each in self._features], bool)
        scales = [
            (0, 1) if n else centre_and_scale(table.values[f])
            for f, n in zip(self._features, self._is_name, strict=True)
        ]
        self._centres, self._scales = np.array(scales, float).reshape(-1, 2).T
        self._points = np.pad(self._point(table.values[self._features].T).T, ((0, 0), (0, room)))
        self._components = slice(table.components.start, None)
        self._directions = np.pad(_directions(table.values[self._components].T), ((0, room), (0, 0)))
        self._text_importance = float(regression.importance[self._components].sum()) + 0.02
        self._log_weights = np.pad(np.log(weights + 1e-30) / 2, (0, room)).astype(np.float32)
        self._edges = np.searchsorted(table.arms, np.arange(len(table.types) + 1)).tolist()
        self._arrays = {name: table.arrays[name] for name in ("id", "version", "action_revision", "outcome_revision")}
        self._detailed = set(np.unique(table.arms[table.arrays["traits"] & DETAILED > 0]).tolist())
        self._fresh: list[tuple[int, Example]] = []

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in (self._points, self._directions, self._log_weights, *self._arrays.values()))

    def learn(self, arm: int, example: Example, values: Floats, weight: float) -> None:
        at = self._edges[-1] + len(self._fresh)
        self._points[:, at], self._log_weights[at] = self._point(values[self._features]), np.log(weight) / 2
        self._directions[at] = _directions(values[self._components])
        self._fresh.append((arm, example))

    def unlearn(self) -> None:
        self._fresh.clear()

    def is_detailed(self, arm: int) -> bool:
        """Whether any of its episodes has a description or parameters."""
        return arm in self._detailed or any(own == arm and each.traits & DETAILED for own, each in self._fresh)

    def find(self, arm: int, values: Floats, count: int) -> tuple[list[Citation], str | None]:
        """The weightiest first. Also a driving feature whose value none of the action's episodes has, if any."""
        fitted, point = self._edges[-1], self._point(values[self._features])
        own = np.arange(*self._edges[arm : arm + 2]) if arm < len(self._edges) - 1 else np.arange(0)
        rows = np.append(own, [fitted + at for at, (each, _) in enumerate(self._fresh) if each == arm]).astype(np.intp)
        given = np.flatnonzero(point == point)[:_FEATURES_COMPARED]
        direction = _directions(values[self._components])
        total = self._importance[given].sum() + self._text_importance * direction.any()
        shares, unshared = self._importance[given] / total, None
        for at in given[self._is_name[given] & (shares >= _DRIVES)].tolist():
            if len(alike := rows[self._points[at, rows] == point[at]]):
                rows = alike
            else:
                unshared = unshared or self.names[at]
        rows = rows[: -_MOST_COMPARED - 1 : -1]
        scores = self._log_weights[rows]
        if direction.any():
            cosines = self._directions[rows] @ direction
            scores += np.float32(_SHARPNESS * self._text_importance / total) * (cosines - 1)
        for at, share in zip(given.tolist(), shares.tolist(), strict=True):
            held = self._points[at, rows]
            distances = held != point[at] if self._is_name[at] else np.fmin(np.abs(held - point[at]) / 2, 1)
            scores = scores - np.float32(_SHARPNESS * share) * distances
        best = (
            np.flatnonzero(scores >= np.partition(scores, -count)[-count])
            if len(rows) > count
            else np.arange(len(rows))
        )
        best = best[np.argsort(-scores[best], kind="stable")[:count]]
        return [
            citation_at(self._arrays, row, score)
            if row < fitted
            else self._fresh[row - fitted][1].citation._replace(log_score=score)
            for row, score in zip(rows[best].tolist(), scores[best].tolist(), strict=True)
        ], unshared

    def _point(self, values: Floats) -> np.ndarray:
        """Of a name, the low bits of its hash; of a number, its standard score."""
        scores = ((values - self._centres) / self._scales).clip(-1e30, 1e30)
        return np.where(self._is_name, values % 2**24, scores).astype(np.float32)


def _directions(components: Floats) -> Matrix:
    """Unit vectors, or 0 where there is no text."""
    if components.shape[-1]:
        components = np.nan_to_num(components / (np.linalg.norm(components, axis=-1, keepdims=True) + 1e-30))
    return components.astype(np.float32)
