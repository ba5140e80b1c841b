"""One episode, or one situation, as the model takes it."""

from array import array
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from gesa.join.rows import EpisodeRow, read_episode
from gesa.meaning.meanings import Meaning, Meanings, has_meaning
from gesa.messages.events import Action, Context, fold, signed_drift
from gesa.messages.features import flatten
from gesa.retrieval.columns import hash_id, traits_of
from gesa.retrieval.features import SLOT, FeatureKey, as_numbers, learned_outcome, numbers_of
from gesa.retrieval.reader import Citation

Layout = tuple[FeatureKey, ...]
Order = tuple[int, int, int]  # when the outcome was observed, when the episode completed, and a hash of the id

# These count as features, under names that start with a zero byte.
DRIFT, DIMENSION, TAG, COMPONENT = "\0drift", "\0dimension", "\0tag ", "\0text "


class FeatureVector(NamedTuple):
    """Strings and booleans are hashes. NaN is the same as leaving a feature out."""

    layout: Layout
    values: bytes  # one float64 for each key of the layout
    meaning: Meaning | None = None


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


def feature_vector(
    context: Context, tags: tuple[str, ...] = (), meaning: Meaning | None = None, action: Action | None = None
) -> FeatureVector:
    """With the drift, the dimension, the tags, and the figures of the action that was taken."""
    features = dict(flatten(context.features))
    if (drift := signed_drift(context)) is not None:
        features[DRIFT] = drift
    if dimension := fold(context.dimension or ""):
        features[DIMENSION] = dimension
    for tag in tags + context.tags:
        features[TAG + tag] = True
    return as_vector(as_numbers(features) | (numbers_of(action) if action else {}), meaning)


def as_vector(numbers: Mapping[FeatureKey, float], meaning: Meaning | None = None) -> FeatureVector:
    """Compact, and cheap to compare."""
    return FeatureVector(_shared(tuple(numbers)), array("d", numbers.values()).tobytes(), meaning)


def example_of(row: EpisodeRow, reward_weights: Mapping[str, float], meanings: Meanings) -> Example:
    """The row must be complete. The result is the same as a table gives from the index."""
    episode = read_episode(row.body)
    assert episode.outcome
    context = replace(episode.context, drift_score=episode.drift_before)
    meaning = meanings.of_episode(context) if has_meaning(context) else None
    return Example(
        (row.observed, row.sequence, hash_id(row.id)),
        Citation("", row.id, row.version, row.action_revision, row.outcome_revision, 0.0),
        row.timestamp,
        row.action_type,
        feature_vector(context, episode.tags, meaning, episode.action),
        *learned_outcome(row, episode.outcome, reward_weights),
        episode.base_weight,
        traits_of(row, episode),
    )


def slot_of(situation: FeatureVector) -> int:
    """0 if it has none."""
    slot = dict(zip(situation.layout, array("d", situation.values), strict=True)).get((SLOT, True), 0)
    return int(slot) if slot == slot else 0


@lru_cache(4096)
def _shared(layout: Layout) -> Layout:
    """Most episodes have the same feature names, and can hold one copy of them."""
    return layout
