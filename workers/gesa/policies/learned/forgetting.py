"""Soft forgetting: Bayesian averaging over memory lengths, and over which actions or situations changed.

A hypothesis says that from some time on, the residuals of some cells are shifted. Its marginal likelihood is how well
it predicted the episodes one by one. It must beat both no change and a change in the level alone.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gesa.policies.learned.design import Design
from gesa.policies.learned.regression import Regression
from gesa.policies.learned.rewards import BULK
from gesa.policies.learned.timeline import block_of, block_starts
from gesa.retrieval.columns import Rows
from gesa.retrieval.features import Floats

_JUMPS = np.square([0.06, 0.15, 0.4, 1.0])[:, None, None]  # variances, in units of the reward's
_TOTAL_JUMP = 1e9
_FEATURE_ODDS = 16  # times as likely; a mistake about some values costs only their past
_ODDS = -3  # the log prior odds of any change
_SHARE_ODDS = np.array([0, -2, -3])  # logs; others must not lose their past on a doubt
_MOST_MOVES = 8
_ROUNDS = 3
_MOST_FEATURES = 24
_MOST_CELLS = 5000
_SLACK = 0.03  # of the predictions' variance: a shift that small may be the model's own error


class Change(NamedTuple):
    """A change that makes older episodes count for less."""

    rank: int  # of the first episode after it
    kept: Floats  # each episode's share of its weight
    feature: int | None = None  # if it is about some of a feature's values, and not about actions


class _Family(NamedTuple):
    """Cells by level and arm."""

    levels: Rows
    size: int
    arms: Rows
    width: int
    feature: int | None = None
    rivals: float = 3  # it shares its prior with so many

    @property
    def is_about_all(self) -> bool:
        return self.width == 1 and self.feature is None and self.size > 1


class _Hypothesis(NamedTuple):
    evidence: float
    family: _Family
    by_arm: bool  # whether it is arms that change, or levels
    jump: float
    factors: Floats  # log Bayes factors, by start and group
    offsets: Floats  # by start: the log prior, less the evidence for the level alone


def find_changes(
    design: Design, rewards: Floats, regression: Regression, weights: Floats, moves: Rows, settled: int
) -> list[Change]:
    """Where the level `moves`, a change is likelier."""
    ranks, predicted, changes = design.table.ranks, regression.left_out[:, BULK], []
    starts = block_starts(settled, 20, 1.35)
    if len(starts) < 4:
        return []
    starts = np.union1d(starts, moves[-_MOST_MOVES:])
    timing = np.log(1 / len(starts) + np.isin(starts[1:], moves) / max(len(moves), 1))
    blocks, residuals = block_of(starts, ranks), rewards - predicted
    families, freedom = list(_families(design, regression)), max(regression.freedom, 1)
    height = np.maximum(predicted - np.quantile(rewards[:: len(rewards) // 999 + 1], 0.01), 0)
    for _ in range(_ROUNDS):
        noise = float(np.average(residuals**2, weights=weights)) + 1e-9
        signal = float(np.cov(predicted, aweights=weights, ddof=0)) + 1e-9
        terms = weights, weights * residuals, weights * residuals**2, weights * height
        hypotheses = (
            each for family in families for each in _weigh(family, blocks, terms, noise, _SLACK * signal, timing)
        )
        best = max(hypotheses, key=lambda each: each.evidence)
        if best.evidence < 0:
            break
        groups = best.family.arms if best.by_arm else best.family.levels
        chances = _chances(best)  # by start and group
        # What is kept is worth as much as a prior whose variance is the jump's, and nothing if that undoes the signal.
        before = np.bincount(blocks, weights).cumsum()[:-1, None]
        lost = chances * (1 - max(1 - best.jump / signal / 2, 0) / (1 + best.jump * before / (noise * freedom)))
        kept = 1 - np.pad(lost[::-1].cumsum(0)[::-1], ((0, 1), (0, 0))).clip(0, 1)[blocks, groups]
        feature = None if best.by_arm else best.family.feature
        changes.append(Change(int(starts[1 + chances.sum(1).argmax()]), kept, feature))
        if feature is not None:
            break  # until a refit, those values' residuals would look like a change in all
        weights = weights * kept + 1e-12
    return changes


def _families(design: Design, regression: Regression) -> Iterator[_Family]:
    arms, width, predicted = design.arms, len(design.groups), regression.fitted()
    stepped = {table.factors[0].feature for table in regression.tables if table.own and len(table.factors) == 1}
    ninths = np.quantile(predicted[:: len(arms) // 999 + 1], np.arange(1, 9) / 9).searchsorted(predicted)
    yield _Family(ninths, 9, arms * 0, 1)
    if 3 * width <= _MOST_CELLS:
        yield _Family(arms * 0, 1, arms, width)
        yield _Family(ninths // 3, 3, arms, width)
    for feature in (features := design.varied[:_MOST_FEATURES]):
        factor, levels = design.factor(feature, 8 if feature in stepped else 4)
        if factor.size * width <= min(_MOST_CELLS, len(arms) / 4):
            yield _Family(levels, factor.size, arms, width, feature, len(features) / _FEATURE_ODDS)


def _weigh(
    family: _Family, blocks: Rows, terms: tuple[Floats, ...], noise: float, slack: float, timing: Floats
) -> Iterator[_Hypothesis]:
    count, size = int(blocks.max()) + 1, family.size * family.width
    cells = blocks * size + family.levels * family.width + family.arms
    totals = np.array([np.bincount(cells, each, count * size) for each in terms]).reshape(-1, count, size).cumsum(1)
    before, after = totals[:, :-1], totals[:, -1:] - totals[:, :-1]
    shifts, variances = np.zeros(before.shape[1:]), np.full(before.shape[1:], slack)
    for sign, (mass, sums, squares, _) in (1, after), (-1, before):
        mass = np.maximum(mass, 1e-6)
        shifts += sign * sums / mass
        variances += np.maximum(squares / mass, noise) / mass  # by its own scatter, so that one value is no shift
    scores, information = shifts / variances, 1 / variances

    level = np.zeros(count - 1)
    for shape in np.ones(size), totals[3, -1] / (totals[0, -1] + 1e-6):
        level = np.maximum(level, _log_factors(scores @ shape, information @ shape**2, _JUMPS[:, 0]).max(0))
    level = np.logaddexp(0, level - math.log(count))
    prior = _ODDS + timing - math.log(family.rivals * len(_JUMPS))
    if family.is_about_all:
        yield _collapse(family, scores, information, totals[3, -1] / (totals[0, -1] + 1e-6), _ODDS + timing)
    factors = _log_factors(scores, information, _JUMPS).reshape(len(_JUMPS), count - 1, family.size, family.width)
    for by_arm in (True, False) if family.feature is not None else (True,):
        grouped = factors.sum(2 if by_arm else 3)
        if (np.maximum(grouped, 0).sum(2) + prior - level).max() > -5:
            evidence = np.logaddexp.reduce(_by_share(grouped)[0] + prior - level, (0, 2))
            at = evidence.argmax()
            yield _Hypothesis(evidence[at], family, by_arm, _JUMPS[at, 0, 0], grouped[at], prior - level)
        else:
            yield _Hypothesis(-math.inf, family, by_arm, 0, grouped[0], level)


def _collapse(family: _Family, scores: Floats, information: Floats, heights: Floats, prior: Floats) -> _Hypothesis:
    """That what was predicted to do better no longer does. It has no size to estimate, so it shows soonest."""
    contrasts = heights - (information @ heights / information.sum(1))[:, None]
    factors = -(scores * contrasts).sum(1) - (information * contrasts**2).sum(1) / 2
    evidence = np.logaddexp.reduce(_by_share(factors[:, None])[0] + prior, (0, 1))
    return _Hypothesis(evidence, family, True, _TOTAL_JUMP, factors[:, None], prior)


def _log_factors(scores: Floats, information: Floats, jumps: Floats) -> Floats:
    """For a shift with a normal prior of each variance, against none."""
    widening = 1 + jumps * information
    return np.asarray((scores**2 * jumps / widening - np.log(widening)) / 2)


def _by_share(factors: Floats) -> tuple[Floats, Floats]:
    """A few, half or nearly all of the groups change. For each share: the log Bayes factor, and each group's chance."""
    shares = np.array([1 / (1 + factors.shape[-1]), 0.5, 0.99]).reshape(-1, *[1] * factors.ndim)
    changed = np.log(shares) + factors
    either = np.logaddexp(changed, np.log1p(-shares))
    return either.sum(-1) + _SHARE_ODDS.reshape(shares.shape[:-1]), np.exp(changed - either)


def _chances(hypothesis: _Hypothesis) -> Floats:
    evidence, changed = _by_share(hypothesis.factors)
    posterior = np.exp(evidence + hypothesis.offsets - np.logaddexp(hypothesis.evidence, 0))
    chances = (posterior[..., None] * changed).sum(0)
    # A weight is not a probability: a tenth of a long past would still outvote the present. So the odds are cubed.
    whole = chances.sum(0)
    return np.asarray(chances * whole**2 / (whole**3 + (1 - whole) ** 3))
