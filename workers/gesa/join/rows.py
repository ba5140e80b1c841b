"""The rows of the stored format. Their fields are the tables' columns; times are in microseconds."""

from typing import Literal

import msgspec

from gesa.decoding.decode import EventKind
from gesa.messages.events import Episode

State = Literal["pending", "complete", "void"]

NO_SCOPE = 0  # the scope key of an outcome that names none, and of every row of format 3

read_episode = msgspec.json.Decoder(Episode).decode


class ActionHeader(msgspec.Struct, gc=False, array_like=True):
    """As much of an action as a pending episode needs. A batch keeps these, as whole events would crowd the caches."""

    scope: str
    domain: str
    timestamp: int
    type: str
    deadline: int | None


class StoredEvent(msgspec.Struct, gc=False, array_like=True):
    """A row of `events`: one action or outcome as it was given, or a mark that `join/shared_ids.py` explains."""

    slot: int
    id: str
    kind: EventKind | Literal["erased", "shared"]
    revision: int
    digest: int
    record_time: int
    sequence: int
    body: bytes
    header: ActionHeader | None = None  # not a column
    scope_key: int = NO_SCOPE


class EpisodeRow(msgspec.Struct, gc=False, array_like=True):
    """A row of `episodes`: the state of one episode at one position, (scope, domain, timestamp, id).

    Of the rows at a position the highest (action_revision, state, outcome_revision) holds, so they may be written in
    any order and any number of times.
    A void row says that a correction has moved the episode elsewhere, or that it was erased.
    """

    scope: str
    domain: str
    timestamp: int
    id: str
    action_revision: int
    state: State
    action_type: str = ""
    outcome_revision: int = 0
    version: int = 0
    sequence: int = 0
    first_reward: float = 0.0
    observed: int = 0
    body: bytes = b""
    # For summing up without reading bodies. The query workers' feed leaves these three out.
    reward: float = 0.0
    success: bool = False
    source: str = ""
    implied: int = 0  # the bits below


class DeadlineRow(msgspec.Struct, gc=False):
    """A row of `deadlines`: a reminder to look at an episode again."""

    owner: int
    due: int
    id: str
    settled: bool = False
    scope_key: int = NO_SCOPE


IMPLIED_TIME, IMPLIED_SUCCESS = 1, 2  # the sender gave none
STATE_ORDER: dict[State, int] = {"pending": 0, "complete": 1, "void": 2}
