"""One episode, or one situation, as the model takes it."""

from array import array
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from gesa.join.rows import EpisodeRow, read_episode
from gesa.messages.events import Context, fold, signed_drift
from gesa.retrieval.columns import hash_id, traits_of
from gesa.retrieval.features import FeatureKey, as_numbers, learned_outcome
from gesa.retrieval.reader import Citation

Layout = tuple[FeatureKey, ...]
Order = tuple[int, int, int]  # when the outcome was observed, when the episode completed, and a hash of the id

# These count as features, under names that start with a zero byte.
DRIFT, DIMENSION, TAG = "\0drift", "\0dimension", "\0tag "


class FeatureVector(NamedTuple):
    """Strings and booleans are hashes. NaN is the same as leaving a feature out."""

    layout: Layout
    values: bytes  # one float64 for each key of the layout


class Example(NamedTuple):
    """A complete episode. Examples sort in the order in which they became known."""

    order: Order
    citation: Citation  # without its scope and score
    timestamp: int
    action_type: str
    situation: FeatureVector
    success: bool
    reward: float
    base_weight: float
    traits: int

    @property
    def revisions(self) -> tuple[int, int]:
        return self.citation.action_revision, self.citation.outcome_revision


def feature_vector(context: Context, tags: tuple[str, ...] = ()) -> FeatureVector:
    """With the drift, the dimension and the tags."""
    features = dict(context.features or {})
    if (drift := signed_drift(context)) is not None:
        features[DRIFT] = drift
    if dimension := fold(context.dimension or ""):
        features[DIMENSION] = dimension
    for tag in tags + context.tags:
        features[TAG + tag] = True
    numbers = as_numbers(features)
    return FeatureVector(_shared(tuple(numbers)), array("d", numbers.values()).tobytes())


def example_of(row: EpisodeRow, reward_weights: Mapping[str, float]) -> Example:
    """The row must be complete. The result is the same as a table gives from the index."""
    episode = read_episode(row.body)
    assert episode.outcome
    return Example(
        (row.observed, row.sequence, hash_id(row.id)),
        Citation("", row.id, row.version, row.action_revision, row.outcome_revision, 0.0),
        row.timestamp,
        row.action_type,
        feature_vector(replace(episode.context, drift_score=episode.drift_before), episode.tags),
        *learned_outcome(row, episode.outcome, reward_weights),
        episode.base_weight,
        traits_of(row, episode),
    )


@lru_cache(4096)
def _shared(layout: Layout) -> Layout:
    """Most episodes have the same feature names, and can hold one copy of them."""
    return layout
