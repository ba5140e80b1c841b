"""`fit`, from a Dataset to a Model."""

from typing import NamedTuple

import numpy as np

from gesa.learning import parameters as p
from gesa.learning.additive import Fitted, fit_additive
from gesa.learning.dataset import Dataset, Features, Floats, Indices, rank_from_last
from gesa.learning.delays import Delays, fit_delays
from gesa.learning.drift import Change, find_change
from gesa.learning.effects import Design
from gesa.learning.encoding import Basis, fit_basis, fit_encoder
from gesa.learning.falls import Record, await_recovery, examine_falls
from gesa.learning.forest import fit_forest
from gesa.learning.level import Level, block_of, fit_level, steady
from gesa.learning.model import Model, SetAside, Timeline, counted, fading, in_first_slot
from gesa.learning.neighbours import correct_left_out, fit_neighbours
from gesa.learning.rewards import BULK, SUCCESS, TAIL, Scale, fit_calibration, fit_positions, fit_scale, fit_tail
from gesa.learning.silence import read_silence, silent_share
from gesa.learning.tuning import Trials
from gesa.learning.values import freeze


class _Rows(NamedTuple):
    """The decisions of which something is known."""

    design: Design
    described: Features
    targets: Floats
    exposures: Floats
    importance: Floats

    @property
    def weights(self) -> Floats:
        return np.maximum(self.exposures * self.importance, 1e-12)

    def regress(self, earlier: Fitted | None = None) -> Fitted:
        count = float(self.importance @ np.minimum(self.exposures / p.FULL_NOISE, 1))
        return fit_additive(self.design, self.described, self.targets, self.weights, count, earlier and earlier.model)

    def left_out(self, fitted: Fitted) -> Floats:
        """Returns each row's targets, about as a fit without it would predict them."""
        return self.targets - fitted.residuals / (1 - fitted.leverages[:, None])


def fit(dataset: Dataset) -> Model:
    """The dataset must have a row. Equal datasets give equal models."""
    scale, basis, design, delays = _prepare(dataset)
    targets, exposures = delays.develop(dataset, scale, design.columns)
    # A few wrong clocks must not age the rest.
    newest = float(dataset.times[max(len(dataset.times) - 4 - len(dataset.times) // 50, 0)])
    importance, are_counted = fading(dataset, newest), counted(dataset, exposures)
    gains = targets[:, BULK] - scale.floor[BULK]
    positions = fit_positions(dataset.slots, dataset.actions, gains, exposures * importance)
    first, exposures = in_first_slot(targets, exposures, positions, dataset.slots, scale)
    known = np.flatnonzero(exposures >= 1e-3 * exposures.max())
    described = dataset.action_features._replace(values=dataset.action_features.values[:, known])
    rows = _Rows(design.take(known), described, first[known], exposures[known], importance[known])
    trials = _trials(dataset, known, rows)

    fitted, level, changes, shares = _follow_time(rows, scale, is_ordered=dataset.times[0] < dataset.times[-1])
    kept = np.prod([np.ones(len(known)), *(each.kept for each in changes)], axis=0)
    stretches = block_of(level.starts, len(known))
    rows = rows._replace(
        targets=level.ordinary(rows.targets, stretches),
        exposures=rows.exposures * level.weights[stretches],
        importance=rows.importance * kept,
    )
    fitted = rows.regress(fitted) if len(level.starts) > 1 else fitted
    actions, size, weights, predicted = rows.design.actions, design.size, rows.weights, rows.left_out(fitted)
    successes = rows.targets[:, SUCCESS] + scale.means[SUCCESS]
    strings = fitted.importance[: len(design.are_numbers)] * ~design.are_numbers
    drivers = np.argsort(-strings, kind="stable")[
        : np.count_nonzero(strings > p.DRIVING_SHARE * fitted.importance.sum())
    ]
    kernel, neighbours = fit_neighbours(rows.design, fitted, drivers[:2], rows.targets, successes, weights)

    sample, corrected = correct_left_out(kernel, neighbours, predicted)
    forest, corrected = fit_forest(rows.design, rows.targets, weights, sample, corrected)
    factors, stretches = positions[dataset.slots[known[sample]]], stretches[sample]
    chances = level.offsets[stretches, SUCCESS] + level.slopes[stretches] * corrected[:, SUCCESS] + scale.means[SUCCESS]
    seen = targets[known[sample], SUCCESS] + scale.means[SUCCESS]
    are_counted = are_counted[known] & (kept > 0.5)
    squares = np.bincount(
        actions, weights * rows.exposures * fitted.residuals[:, 0] ** 2 / (1 - fitted.leverages), size
    )
    mass = np.bincount(actions, weights, size)
    typical = max(float(squares.sum() / mass.sum()), 1e-6)
    answers = dataset.news.rewards[dataset.news.are_last]
    model = Model(
        dataset.action_types,
        scale,
        basis,
        design.encoder,
        delays,
        positions,
        _timeline(dataset.times[known], rows.design, level, changes, newest, shares),
        fitted.model,
        kernel,
        neighbours._replace(rows=known[neighbours.rows]),
        forest,
        fit_tail(rows.targets, predicted, actions, size, weights),
        fit_calibration(chances * factors, seen, weights[sample] / factors / level.weights[stretches]),
        scatter=np.append((squares + 3 * typical) / (mass + 3), typical) / fitted.model.ridge.noise,
        signal=(signal := float(np.cov(predicted[:, BULK], aweights=weights, ddof=0))),
        misfit=p.MISFIT * signal * (len(design.ranked_features()) > 1),  # one feature alone interacts with none
        support=np.bincount(actions[are_counted], minlength=size + 1),
        successes=np.bincount(actions, weights * successes, size + 1).clip(0),
        outliers=answers[scale.are_outliers(answers)],
        trials=trials,
        drivers=drivers,
    )
    return freeze(model)


def expected_rewards(dataset: Dataset) -> tuple[Floats, Floats]:
    """Returns a reward for each decision, and a weight from 0 to 1, with silence read and lateness allowed for.

    Any weighted mean of them estimates the final reward. One that has little weight may lie far outside its range.
    """
    scale, _, design, delays = _prepare(dataset)
    targets, exposures = delays.develop(dataset, scale, design.columns)
    return np.delete(targets + scale.means, SUCCESS, 1).sum(1) * scale.unit, exposures


def _prepare(dataset: Dataset) -> tuple[Scale, Basis, Design, Delays]:
    basis, news = fit_basis(dataset.embeddings), dataset.news
    reading = read_silence(news, silent_share(news, dataset.ages), dataset.silence, dataset.default_reward)
    scale, values, are_numbers = (
        fit_scale(dataset, reading),
        basis.values(dataset.contexts),
        dataset.features.are_numbers,
    )
    so_far = np.full(len(dataset.actions), scale.means[BULK] * scale.unit)
    so_far[(dataset.ages >= news.delays.min(initial=np.inf)) & (reading.meaning != "unknown")] = reading.worth
    so_far[news.rows[news.are_last]] = news.rewards[news.are_last]
    most_levels = p.CATALOGUE_LEVELS if dataset.action_features.names else p.MOST_LEVELS
    encoder = fit_encoder(values, are_numbers, dataset.actions, scale.targets(so_far, so_far > 0)[:, BULK], most_levels)
    design = Design(values, are_numbers, encoder, encoder.columns(values), dataset.actions, len(dataset.action_types))
    return scale, basis, design, fit_delays(dataset, reading, scale, design.columns)


def _follow_time(rows: _Rows, scale: Scale, *, is_ordered: bool) -> tuple[Fitted, Level, list[Change], Floats]:
    """Returns a fit without the level, the level, the changes, and by action the share of decisions to try it in."""
    design, changes, trials = rows.design, list[Change](), np.zeros(rows.design.size)
    record = Record(design, rows.targets[:, BULK] - scale.floor[BULK], rows.exposures)
    fitted = None
    while True:
        fitted, weights = rows.regress(fitted), rows.weights
        if not is_ordered or len(weights) < p.LEAST_FOR_TIME:
            return fitted, steady(rows.targets.shape[1]), changes, trials
        predicted, change = rows.left_out(fitted), None
        level = fit_level(rows.targets, predicted, weights, scale.floor[BULK])
        if not changes:
            change, trials = examine_falls(record, level.starts)
        if not change and len(changes) < p.MOST_CHANGES:
            stretches = block_of(level.starts, len(weights))
            rewards, freedom = level.ordinary(rows.targets, stretches)[:, BULK], max(float(fitted.leverages.sum()), 1)
            weights = weights * level.weights[stretches]
            change = find_change(design, rewards, predicted[:, BULK], weights, level.starts[1:], freedom)
            if change:
                change, more = await_recovery(record, change)
                trials = np.maximum(trials, more)
        if not change:
            return fitted, level, changes, trials
        changes.append(change)
        rows = rows._replace(importance=rows.importance * change.kept)


def _timeline(
    times: Floats, design: Design, level: Level, changes: list[Change], newest: float, trials: Floats
) -> Timeline:
    set_aside, are_aside = [], np.zeros(len(times), bool)
    for change in sorted(changes, key=lambda each: -each.start):
        at_once = [each.kept for each in changes if abs(each.start - change.start) < p.RECENT_ROWS]
        if (aside := (np.prod(at_once, axis=0) <= 0.5) & ~are_aside).any():
            are_aside |= aside
            feature = change.feature if aside.sum() < 0.9 * change.start else None
            found = float(times[change.start]), int(aside.sum()), np.unique(design.actions[aside]), feature
            set_aside.append(SetAside(*found, is_breakdown=not aside[: change.start].any()))
    since = np.full(design.size + 1, times[0])
    for each in set_aside:
        if each.feature is None and not each.is_breakdown:
            since[each.actions] = np.maximum(since[each.actions], each.time)
    return Timeline(level, times[level.starts], newest, since, tuple(set_aside), np.append(trials, trials.min()))


def _trials(dataset: Dataset, known: Indices, rows: _Rows) -> Trials:
    values, design = dataset.parameters.values[:, known].T, rows.design
    given = np.flatnonzero(~np.isnan(values).all(1))
    given = given[rank_from_last(design.actions[given]) < p.MOST_TUNED]
    axes = np.flatnonzero(~design.encoder.are_bends)[:32]
    # A very bad value tells no more than a bad one, but a very good one is what is sought.
    rewards = rows.targets[given, BULK] + np.maximum(rows.targets[given, TAIL:], 0).sum(1)
    context = 1 + axes, design.encoder.kinds[axes], design.columns[given][:, 1 + axes], dataset.times[known[given]]
    return Trials(
        dataset.parameters.names, design.actions[given], values[given], *context, rewards, rows.weights[given]
    )
