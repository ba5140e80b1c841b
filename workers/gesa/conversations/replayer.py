"""Answers replay queries from the goal indexes of the scopes that have been asked about."""

import math
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Sequence

import msgspec
import numpy as np

from gesa.conversations.goals import GoalIndex
from gesa.conversations.outline import summarise
from gesa.conversations.rows import GoalRow
from gesa.conversations.store import ConversationStore
from gesa.decoding.decode import read_action
from gesa.installation import Installation
from gesa.join.lookup import read_episodes
from gesa.join.ownership import scope_key
from gesa.join.rows import EpisodeRow, read_episode
from gesa.meaning.embedder import Embedder
from gesa.meaning.store import Guarded
from gesa.messages import times
from gesa.messages.base import encode
from gesa.messages.events import EpisodeOutcome
from gesa.messages.queries import ReplayQuery
from gesa.messages.replies import Replay
from gesa.messages.turns import CONVERSATION, Step
from gesa.settings import Settings

_MOST_SCOPES = 10_000

_read_steps = msgspec.json.Decoder(tuple[Step, ...]).decode
_read_outcome = msgspec.json.Decoder(EpisodeOutcome).decode


class Replayer:
    """An index is loaded on first use. `remember` and `apply` must hear of every row stored since."""

    def __init__(self, settings: Settings, installation: Installation, embedder: Embedder, guarded: Guarded) -> None:
        self._settings = settings
        self._cold, self._store = installation.cold, ConversationStore(installation.cold.clickhouse, installation.hot)
        self._modulus = installation.modulus
        self._guarded = guarded
        self._embedder = embedder
        self._indexes: OrderedDict[str, GoalIndex] = OrderedDict()  # least recently used first

    @property
    def is_empty(self) -> bool:
        return not self._indexes

    def replay(self, query: ReplayQuery) -> tuple[Replay, ...]:
        goal = self._embedder.embed([query.goal])[0]
        found = self._index(query.scope, len(goal)).search(query, goal, times.now())
        dropped = [each.row.episode_id for each in found if not each.row.outline]
        outlines = self._store.outlines(query.scope, dropped) if dropped else {}
        replays = []
        for row, similarity, log_score, outcome in found:
            steps = _read_steps(row.outline or outlines[row.episode_id])
            failed = outcome is not None and not outcome.success
            summary = summarise(steps, failed, query.max_chars)
            names = row.episode_id, row.session_id, row.conversation_id, row.goal
            replays.append(Replay(*names, similarity, math.exp(log_score), failed, summary, steps, outcome))
        return tuple(replays)

    def remember(self, rows: Iterable[GoalRow]) -> None:
        by_scope = defaultdict(list)
        for row in rows:
            if row.scope in self._indexes:
                by_scope[row.scope].append(row)
        for scope, own in by_scope.items():
            self._indexes[scope].add(self._brought_up_to_date(own))
        if by_scope:
            self._keep_budget()

    def apply(self, rows: Iterable[EpisodeRow]) -> None:
        for row in rows:
            index = self._indexes.get(row.scope) if row.action_type == CONVERSATION and row.body else None
            if index and (outcome := read_episode(row.body).outcome):
                index.add_outcome(row.id, outcome)

    def clear(self, in_scope: Callable[[str], bool] = lambda scope: True) -> None:
        for scope in list(filter(in_scope, self._indexes)):
            del self._indexes[scope]

    def configure(self, settings: Settings) -> None:
        before, self._settings = self._settings, settings
        if any(
            before.domain(name).tau_days != settings.domain(name).tau_days
            for name in ["", *before.domains, *settings.domains]
        ):
            self.clear()

    def _index(self, scope: str, dimensions: int) -> GoalIndex:
        if scope not in self._indexes:
            self._cold.flush()
            index = GoalIndex(dimensions, lambda domain: self._settings.domain(domain).tau_days * times.DAY)
            for id, outcome in self._store.outcomes(scope):
                index.add_outcome(id, _read_outcome(outcome))
            for page in self._store.goals(scope):
                index.add(self._brought_up_to_date(page))
                if index.has_outlines and index.nbytes > self._settings.replay_memory_mb * 1e6:
                    index.drop_outlines()
            self._indexes[scope] = index
            self._keep_budget()
        self._indexes.move_to_end(scope)
        return self._indexes[scope]

    def _brought_up_to_date(self, rows: Sequence[GoalRow]) -> Sequence[GoalRow]:
        """Goals that were stitched with another model or none, or without their tags, are completed and stored so."""
        lacking = [row for row in rows if row.goal and row.model != self._embedder.model]
        outdated = [row for row in rows if row.goal and (row.model != self._embedder.model or not row.tags)]
        if lacking:
            for row, vector in zip(lacking, self._embedder.embed([row.goal for row in lacking]), strict=True):
                row.model, row.vector = self._embedder.model, vector.astype(np.float16).tobytes()
        if outdated:
            self._guarded(lambda: self._store_again(outdated))
        for row in rows:
            row.vector = row.vector if row.goal else b""
        return rows

    def _store_again(self, rows: Sequence[GoalRow]) -> None:
        """Any of them may have been erased since it was read, and then loses its goal."""
        keys = [(scope_key(row.scope), row.episode_id) for row in rows]
        found = read_episodes(self._cold, self._modulus, keys)
        for row, episode in zip(rows, map(found.__getitem__, keys), strict=True):
            if episode.erased:
                row.goal = ""
            elif episode.action and not row.tags:
                row.tags = encode(read_action(episode.action.body).tags)
        self._store.add_goals([row for row in rows if row.goal])

    def _keep_budget(self) -> None:
        over = sum(index.nbytes for index in self._indexes.values()) - self._settings.replay_memory_mb * 1e6
        while len(self._indexes) > 1 and (over > 0 or len(self._indexes) > _MOST_SCOPES):
            over -= self._indexes.popitem(last=False)[1].nbytes
        for index in self._indexes.values():
            if over > 0 and index.has_outlines:
                index.drop_outlines()
