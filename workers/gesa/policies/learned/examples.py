"""What the model keeps of an episode."""

import sys
from array import array
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import msgspec

from gesa.join.rows import EpisodeRow, read_episode
from gesa.messages.events import Context, fold, signed_drift
from gesa.retrieval.features import FeatureKey, as_numbers, learned_reward
from gesa.retrieval.reader import Citation

Layout = tuple[FeatureKey, ...]

_EXAMPLE_BYTES = 650


class FeatureVector(NamedTuple):
    layout: Layout
    values: bytes  # one float64 for each key of the layout


class Example(msgspec.Struct, eq=False, gc=False):
    order: tuple[int, int, str]  # when the outcome was observed, when the episode completed, and the id
    id: str
    scope: str
    timestamp: int
    action_type: str
    situation: FeatureVector
    reward: float
    success: bool
    base_weight: float = 1.0
    detailed: bool = False  # whether the action has a description or parameters
    version: int = 0
    action_revision: int = 1
    outcome_revision: int = 1

    @property
    def observed(self) -> int:
        return self.order[0]

    def citation(self, log_score: float) -> Citation:
        return Citation(self.scope, self.id, self.version, self.action_revision, self.outcome_revision, log_score)

    @property
    def nbytes(self) -> int:
        return _EXAMPLE_BYTES + len(self.id) + len(self.situation.values)


def feature_vector(context: Context, tags: tuple[str, ...] = ()) -> FeatureVector:
    """Drift, dimension and tags count as features, under names that start with a zero byte."""
    features = dict(context.features or {})
    if (drift := signed_drift(context)) is not None:
        features["\0drift"] = drift
    if dimension := fold(context.dimension or ""):
        features["\0dimension"] = dimension
    for tag in tags + context.tags:
        features["\0tag " + tag] = True
    numbers = as_numbers(features)
    return FeatureVector(_shared(tuple(numbers)), array("d", numbers.values()).tobytes())


def example_of(row: EpisodeRow, reward_weights: Mapping[str, float]) -> Example:
    """The entry must be complete."""
    episode = read_episode(row.body)
    assert episode.outcome
    return Example(
        (row.observed, row.sequence, row.id),
        row.id,
        sys.intern(row.scope),
        row.timestamp,
        sys.intern(row.action_type),
        feature_vector(episode.context, episode.tags),
        learned_reward(episode.outcome, reward_weights),
        episode.outcome.success,
        episode.base_weight,
        bool(episode.action.description or episode.action.parameters),
        row.version,
        row.action_revision,
        row.outcome_revision,
    )


@lru_cache(4096)
def _shared(layout: Layout) -> Layout:
    """Most episodes have the same feature names, and can hold one copy of them."""
    return layout
