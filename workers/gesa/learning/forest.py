"""A second opinion where a few features decide in steps: extremely randomised trees (Geurts and others, 2006).

Each of the busiest actions has its own. They count as far as they predict left-out decisions better than the rest of the
model does (stacking; Wolpert, 1992).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gesa.learning import parameters as p
from gesa.learning.dataset import Floats, Indices, Matrix, rank_from_last
from gesa.learning.effects import Design


class Forest(NamedTuple):
    """The nodes of all the trees. A leaf is its own child."""

    roots: Indices  # (actions + 1, trees); -1 for an action that has none
    axes: NDArray[np.int32]  # by node: the column that it splits
    thresholds: Matrix
    children: NDArray[np.int32]  # (nodes, 2)
    values: Matrix  # (nodes, targets)
    share: float

    def mix(self, columns: Matrix, actions: Indices, predicted: Floats) -> Floats:
        """`predicted` has the targets by context and action."""
        have = np.flatnonzero(self.roots[actions, 0] >= 0)
        nodes, rows = np.tile(self.roots[actions[have]], (len(columns), 1, 1)), np.arange(len(columns))[:, None, None]
        last = nodes - 1
        while (nodes != last).any():
            last, nodes = nodes, self.children[nodes, (columns[rows, self.axes[nodes]] > self.thresholds[nodes]) * 1]
        mixed = predicted.copy()
        mixed[:, have, :2] += self.share * (self.values[nodes].mean(2) - predicted[:, have, :2])
        return mixed


def fit_forest(
    design: Design, targets: Floats, weights: Floats, sample: Indices, predicted: Floats
) -> tuple[Forest | None, Floats]:
    """`predicted` has the left-out targets of the rows in `sample`. Also returns those as the forest leaves them."""
    axes = 1 + np.flatnonzero(~design.encoder.are_bends)
    rows = np.flatnonzero(weights >= p.LEAST_NEIGHBOUR * weights[-100:].max())
    counts = np.bincount(design.actions[rows], minlength=design.size)
    busiest = np.argsort(-counts, kind="stable")[: min(p.FOREST_ACTIONS, np.count_nonzero(counts >= p.FOLDS))]
    errors = weights[sample] @ np.square(targets[sample, 0] - predicted[:, 0])
    spread = weights[sample] @ np.square(targets[sample, 0] - np.average(targets[sample, 0], weights=weights[sample]))
    is_varied = len(design.ranked_features()) >= p.FOREST_FEATURES
    if not is_varied or errors > p.FOREST_NOISE * spread or counts[busiest].sum() < 0.8 * len(rows):
        return None, predicted
    import sklearn  # it takes a second to load, which most domains never need
    from sklearn.tree import ExtraTreeRegressor

    rows = rows[rank_from_last(design.actions[rows]) < p.FOREST_ROWS // len(busiest)]
    roots, trees, size = np.full((design.size + 1, p.TREES), -1), [], 0
    left_out = np.full((len(weights), p.TREES // p.FOLDS, targets.shape[1]), np.nan)
    dice = np.random.RandomState(0)
    with sklearn.config_context(skip_parameter_validation=True):
        for action in busiest.tolist():
            own = rows[design.actions[rows] == action]
            columns, folds = design.columns[own][:, axes], np.arange(len(own)) % p.FOLDS
            for fold in range(p.FOLDS):
                used, unused = own[folds != fold], np.ascontiguousarray(columns[folds == fold])
                given = np.asfortranarray(columns[folds != fold]), targets[used, :2], weights[used]
                for number in range(p.TREES // p.FOLDS):
                    learner = ExtraTreeRegressor(
                        max_features=p.SPLIT_COLUMNS, max_depth=32, min_samples_leaf=p.X_LEAF, random_state=dice
                    )
                    tree = learner.fit(*given, check_input=False).tree_
                    left_out[own[folds == fold], number, :2] = tree.predict(unused)[:, :, 0]
                    roots[action, number * p.FOLDS + fold], size = size, size + tree.node_count
                    trees.append((tree, size - tree.node_count))

    have = np.flatnonzero(~np.isnan(left_out[sample, 0, 0]))
    guesses, mass = left_out[sample[have]], weights[sample[have]]
    gaps = np.nan_to_num(guesses.mean(1) - predicted[have])
    # Only a few trees have left each row out, and their mean is noisier than that of all.
    excess = guesses[..., 0].var(1, ddof=1) * (p.FOLDS - 1) / p.TREES
    scores, squares = (
        mass * gaps[:, 0] * (targets[sample[have], 0] - predicted[have, 0]),
        mass @ (gaps[:, 0] ** 2 - excess),
    )
    if scores.sum() <= p.FOREST_SCORE * np.sqrt(scores @ scores):
        return None, predicted
    share = p.X_SHARE or float(np.clip(scores.sum() / max(squares, 1e-9) + p.X_MORE, 0, p.MOST_FOREST))
    mixed = predicted.copy()
    mixed[have] += share * gaps
    children = np.concatenate([np.column_stack((each.children_left, each.children_right)) for each, _ in trees])
    firsts = np.concatenate([np.full(each.node_count, first) for each, first in trees])[:, None]
    children = np.where(children < 0, np.arange(size)[:, None], children + firsts).astype(np.int32)
    splits, thresholds, values = (np.concatenate([getattr(t, name) for t, _ in trees]) for name in _NODES)
    splits = axes[splits.clip(0)].astype(np.int32)
    return Forest(
        roots, splits, thresholds.astype(np.float32), children, values[..., 0].astype(np.float32), share
    ), mixed


_NODES = "feature", "threshold", "value"
