"""When an outcome is overdue, and what is assumed in its place."""

from xxhash import xxh3_64_intdigest

from gesa.join.episode_events import heading_of
from gesa.join.ownership import scope_key
from gesa.join.rows import Half
from gesa.messages.base import encode
from gesa.messages.events import ASSUMED_REVISION, Outcome
from gesa.messages.times import SECOND, from_micros
from gesa.settings import Settings


def domain_deadline(domain: str, timestamp: int, settings: Settings) -> int | None:
    wait = settings.domain(domain).outcome_deadline
    return None if wait is None else timestamp + round(wait * SECOND)


def deadline_of(action: Half, settings: Settings) -> int | None:
    heading = heading_of(action)
    own = heading.deadline
    return domain_deadline(heading.domain, heading.timestamp, settings) if own is None else own


def assumed_outcome(action: Half, deadline: int, settings: Settings) -> Half:
    reward = settings.domain(heading_of(action).domain).default_reward
    outcome = Outcome(action.id, False, reward, observed_at=from_micros(deadline), revision=ASSUMED_REVISION)
    body = encode(outcome)
    digest, key = xxh3_64_intdigest(body), scope_key(heading_of(action).scope)
    return Half(action.slot, action.id, "outcome", ASSUMED_REVISION, digest, deadline, 0, body, None, key)
