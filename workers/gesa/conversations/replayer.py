"""Answers replay queries from the indexes of the scopes that have been asked about."""

import math
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import msgspec
import numpy as np
from more_itertools import chunked
from msgspec.structs import replace

from gesa.blocking import locked, unlocked
from gesa.conversations.episode_index import EpisodeIndex
from gesa.conversations.matching import matched_steps
from gesa.conversations.outline import full_text, step_of, summarise
from gesa.conversations.passages import outline_shows_all, pack_passages, pack_words
from gesa.conversations.rows import GoalRow
from gesa.conversations.store import ConversationStore
from gesa.decoding.decode import read_action
from gesa.errors import GesaError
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
_COMPLETED_AT_ONCE = 500
_NO_MODEL = "Steps are compared by their words alone, as the embedding model cannot be loaded; the log says why."

_read_steps = msgspec.json.Decoder(tuple[Step, ...]).decode
_read_outcome = msgspec.json.Decoder(EpisodeOutcome).decode


class Replayer:
    """An index is loaded on first use. `remember` and `apply` must hear of every row stored since.

    Only one thread at a time may replay in a scope.
    """

    def __init__(self, settings: Settings, installation: Installation, embedder: Embedder, guarded: Guarded) -> None:
        self._settings = settings
        self._cold, self._store = installation.cold, ConversationStore(installation.cold.clickhouse, installation.hot)
        self._modulus = installation.modulus
        self._guarded = guarded
        self._embedder = embedder
        self._indexes: OrderedDict[str, EpisodeIndex] = OrderedDict()  # least recently used first
        self._missed: dict[str, tuple[list[GoalRow], list[EpisodeRow]]] = {}  # by the scopes that are being loaded

    @property
    def is_empty(self) -> bool:
        return not (self._indexes or self._missed)

    def is_loaded(self, scope: str) -> bool:
        return scope in self._indexes

    def replay(self, query: ReplayQuery) -> tuple[tuple[Replay, ...], tuple[str, ...]]:
        """The replays, and any warnings."""
        vector = self._embedder.embed([query.goal])[0] if self._embedder.available else None
        index = self._index(query.scope, 0 if vector is None else len(vector))
        found, shares = index.search(query, vector, times.now())
        dropped = [each.row.episode_id for each in found if not each.row.outline]
        outlines = self._store.outlines(query.scope, dropped) if dropped else {}
        turns = self._store.turns([each.row for each in found if not outline_shows_all(each.row.words)])
        replays = []
        for row, similarity, log_score, outcome, cosines in found:
            steps = _read_steps(row.outline or outlines[row.episode_id])
            failed = outcome is not None and not outcome.success
            summary = summarise(steps, failed, query.max_chars)
            whole = [
                replace(step_of(each, each.turn), text=" ".join(full_text(each.turn).split()))
                for each in turns[row.episode_id]
                if each.turn and each.role != "system"
            ]
            matched = tuple(matched_steps(whole or steps, shares, cosines))
            names = row.episode_id, row.session_id, row.conversation_id, row.goal
            replays.append(Replay(*names, similarity, math.exp(log_score), failed, summary, steps, outcome, matched))
        return tuple(replays), (_NO_MODEL,) * (vector is None)

    def remember(self, rows: Iterable[GoalRow]) -> None:
        by_scope = defaultdict(list)
        for row in rows:
            if row.scope in self._missed:
                self._missed[row.scope][0].append(row)
            elif row.scope in self._indexes:
                by_scope[row.scope].append(row)
        for scope, own in by_scope.items():
            index = self._indexes.pop(scope)  # if this fails, it is loaded anew
            with suppress(GesaError):
                index.add(self._brought_up_to_date(own, index))
                if not index.is_wasteful:
                    self._indexes[scope] = index
        if by_scope:
            self._keep_budget()

    def apply(self, rows: Iterable[EpisodeRow]) -> None:
        for row in rows:
            if row.action_type != CONVERSATION or not row.body:
                continue
            if row.scope in self._missed:
                self._missed[row.scope][1].append(row)
            elif (index := self._indexes.get(row.scope)) and (outcome := read_episode(row.body).outcome):
                index.add_outcome(row.id, outcome)

    def clear(self, in_scope: Callable[[str], bool] = lambda scope: True) -> None:
        for scope in list(filter(in_scope, self._indexes)):
            del self._indexes[scope]
        for scope in list(filter(in_scope, self._missed)):
            del self._missed[scope]

    def configure(self, settings: Settings) -> None:
        before, self._settings = self._settings, settings
        if any(
            before.domain(name).tau_days != settings.domain(name).tau_days
            for name in ["", *before.domains, *settings.domains]
        ):
            self.clear()

    def _index(self, scope: str, dimensions: int) -> EpisodeIndex:
        while scope not in self._indexes or self._indexes[scope].dimensions != dimensions:
            self._cold.flush()
            self._indexes.pop(scope, None)
            goals, outcomes = self._missed[scope] = [], []
            try:
                with unlocked():
                    index = self._load(scope, dimensions)
                while goals:
                    some, goals[:] = list(goals), []
                    index.add(self._brought_up_to_date(some, index))
            finally:
                was_cleared = self._missed.pop(scope, None) is None
            if not was_cleared:  # else it may hold what has been erased
                self._indexes[scope] = index
                self.apply(outcomes)
                self._keep_budget()
        self._indexes.move_to_end(scope)
        return self._indexes[scope]

    def _load(self, scope: str, dimensions: int) -> EpisodeIndex:
        index = EpisodeIndex(dimensions, lambda domain: self._settings.domain(domain).tau_days * times.DAY)
        for id, outcome in self._store.outcomes(scope):
            index.add_outcome(id, _read_outcome(outcome))
        for page in self._store.goals(scope):
            index.add(self._brought_up_to_date(page, index))
            if index.has_outlines and index.nbytes > self._settings.replay_memory_mb * 1e6:
                index.drop_outlines()
        return index

    def _brought_up_to_date(self, rows: Sequence[GoalRow], index: EpisodeIndex) -> Sequence[GoalRow]:
        """Those of an earlier format, or of another model, are completed and stored so."""
        rows, model = [replace(row) for row in rows], self._embedder.model
        wordless = [row for row in rows if row.goal and not row.words]
        lacking = [row for row in rows if row.goal and row.model != model and index.dimensions]
        outdated = [row for row in rows if row.goal and not (row.tags and row.words)]
        for some in chunked(wordless, _COMPLETED_AT_ONCE):
            turns = self._store.turns(some)
            for row in some:
                said = turns[row.episode_id]
                row.words = pack_words(said, row.goal, _read_steps(row.outline))
                row.passages = pack_passages(said, None, row.model)
        if lacking:
            for row, vector in zip(lacking, self._embedder.embed([row.goal for row in lacking]), strict=True):
                row.model, row.vector, row.passages = model, vector.astype(np.float16).tobytes(), b""
        if changed := list({id(row): row for row in outdated + lacking}.values()):
            with locked():
                self._guarded(lambda: self._store_again(changed))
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
