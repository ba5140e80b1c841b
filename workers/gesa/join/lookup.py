"""Reads the events of episodes, by scope and id."""

from collections.abc import Sequence

from gesa.join.episode_events import EpisodeEvents
from gesa.join.ownership import slots
from gesa.join.shared_ids import Address, SharedId, look_up
from gesa.join.store import JoinStore
from gesa.stores.failures import ResultTooLarge

EpisodeKey = tuple[int, str]  # scope key and id


def read_shared_ids(cold: JoinStore, modulus: int, keys: Sequence[EpisodeKey]) -> dict[EpisodeKey, SharedId]:
    """In one trip, unless the bodies are too large for that. `.of(scope key)` gives each one's episode."""
    homes = zip(slots([id for _, id in keys], modulus), keys, strict=True)
    try:
        found = look_up(cold.find, [Address(home, id, scope) for home, (scope, id) in homes]) if keys else {}
    except ResultTooLarge:
        middle = len(keys) // 2
        return read_shared_ids(cold, modulus, keys[:middle]) | read_shared_ids(cold, modulus, keys[middle:])
    return {key: found[key[1]] for key in keys}


def read_episodes(cold: JoinStore, modulus: int, keys: Sequence[EpisodeKey]) -> dict[EpisodeKey, EpisodeEvents]:
    """One that is not stored has no events."""
    return {key: shared_id.of(key[0]) for key, shared_id in read_shared_ids(cold, modulus, keys).items()}
