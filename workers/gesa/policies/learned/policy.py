"""The `learned` policy: keeps one domain's model in step with its episodes."""

import time
from concurrent.futures import Executor, Future
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from gesa.join.rows import EpisodeRow
from gesa.messages import times
from gesa.messages.queries import RecommendQuery
from gesa.policies.annealing import AnnealingPolicy, History
from gesa.policies.learned.censoring import Pending
from gesa.policies.learned.examples import Example, example_of
from gesa.policies.learned.model import Model
from gesa.policies.learned.selection import Knowledge, select
from gesa.policies.learned.window import Window, capacity
from gesa.policies.protocol import Choice
from gesa.policies.signals import Velocity
from gesa.retrieval.index import DomainIndex
from gesa.settings import DomainSettings

_QUICK_FIT = 500  # examples; a reply may wait for a model this small, as the last one would be much worse
_REST = 3  # times as long as the last fit took
_PENDING_SAMPLE = 2000


class _Fitted:
    def __init__(self, examples: list[Example], settings: DomainSettings) -> None:
        began = time.monotonic()
        since = examples[0].observed if len(examples) == settings.window else None
        with _thread_pools().limit(limits=1):  # for small matrices, more threads only wait for each other
            self.model = Model(examples, settings.tau_days * times.DAY, since)
        self.examples = examples
        self.rests_until = began + (1 + _REST) * (time.monotonic() - began)
        self._fresh: list[Example] = []

    def follow(self, fresh: list[Example]) -> None:
        if fresh[: len(self._fresh)] != self._fresh:
            self.model.unlearn()
            self._fresh = []
        for example in fresh[len(self._fresh) :]:
            self.model.learn(example)
        self._fresh = fresh


class LearnedPolicy(AnnealingPolicy):
    """Given a background, large models are fitted there while the last one serves."""

    def __init__(
        self, settings: DomainSettings, index: DomainIndex, history: History, background: Executor | None
    ) -> None:
        super().__init__(settings, index, history)
        self._background = background
        self._is_behind = False
        self._window: Window | None = None
        self._present: _Fitted | None = None
        self._next: Future[_Fitted] | None = None
        self._past: _Fitted | None = None
        self._past_as_of: int | None = None
        self._known: tuple[object, Knowledge] | None = None

    @property
    def nbytes(self) -> int:
        parts = self._window, self._present and self._present.model, self._past and self._past.model
        return super().nbytes + sum(part.nbytes for part in parts if part)

    def tend(self) -> bool:
        if busy := self._is_behind and self._fits_in_background:
            self.index.refresh()
            self._catch_up()
        return busy

    @property
    def _fits_in_background(self) -> bool:
        return bool(self._background and self._present and len(self._present.examples) >= _QUICK_FIT)

    def _choose(self, query: RecommendQuery, episodes: int, temperature: float, velocity: Velocity) -> Choice | None:
        knowledge = self._knowledge(episodes, None if query.as_of is None else times.to_micros(query.as_of))
        return knowledge and select(query, knowledge, temperature, velocity, self._settings.retrieved)

    def _note(self, row: EpisodeRow) -> None:
        super()._note(row)
        self._known = self._past_as_of = None
        if self._window:
            self._revise(self._window, row)

    def _knowledge(self, episodes: int, as_of: int | None) -> Knowledge | None:
        """None if the store has lost the episodes that the index still counts."""
        window = self._window = self._window or self._load(times.LATEST)
        if as_of is not None and window.examples and as_of < window.examples[-1].observed:
            model = self._model_as_of(window, episodes, as_of)
        else:
            model = self._catch_up()
        if model is None:
            return None
        now = times.now() if as_of is None else as_of
        moment = model, as_of, now // times.SECOND
        if self._known is None or self._known[0] != moment:
            rates = model.delays.rates(self._pending(model, as_of), now, len(model.support))
            self._known = moment, Knowledge(model, rates)
        return self._known[1]

    def _catch_up(self) -> Model | None:
        if self._present and not self._is_behind:
            return self._present.model
        episodes = self.index.count_complete(None)
        while not (self._window and (split := self._window.split(episodes, None))):
            self._window = self._load(times.LATEST)
        examples, fresh = split
        if not examples:
            self._present = None
            return None
        if self._next and self._next.done():
            finished, self._next = self._next, None
            self._present = finished.result()
        present = self._present
        if present and present.examples != examples and self._background and self._fits_in_background:
            if self._next is None and time.monotonic() >= present.rests_until:
                self._next = self._background.submit(_Fitted, examples, self._settings)
            return present.model
        if present is None or present.examples != examples:
            present = self._present = _Fitted(examples, self._settings)
        present.follow(fresh)
        self._is_behind, self._next = False, None
        return present.model

    def _model_as_of(self, window: Window, episodes: int, as_of: int) -> Model | None:
        if self._past is None or self._past_as_of != as_of:
            split = window.split(episodes, as_of) or self._load(as_of).split(episodes, as_of)
            if not (split and split[0]):
                return None
            if self._past is None or self._past.examples != split[0]:
                self._past = _Fitted(split[0], self._settings)
            self._past.follow(split[1])
            self._past_as_of = as_of
        return self._past.model

    def _load(self, as_of: int) -> Window:
        rows = self._history.latest_observed(as_of, capacity(self._settings.window))
        return Window(self._settings.window, (example_of(row, self._settings.reward_weights) for row in rows))

    def _revise(self, window: Window, row: EpisodeRow) -> None:
        if held := window.held(row.id):
            held_rank = held.action_revision, held.outcome_revision
            if row.body:
                outranked = (row.action_revision, row.outcome_revision) > held_rank
            else:
                outranked = row.state == "void" and row.timestamp == held.timestamp
                outranked &= row.action_revision >= held.action_revision
            if not outranked:
                return
            window.remove(held)
            self._is_behind = True
        if row.body:
            self._is_behind = True
            if window.admits((row.observed, row.sequence, row.id)):
                window.add(example_of(row, self._settings.reward_weights))

    def _pending(self, model: Model, as_of: int | None) -> Pending:
        found = list(self.index.waiting(model.delays.since, as_of))
        each = sum(len(rows) for _, rows in found) // _PENDING_SAMPLE + 1
        arms, timestamps = [np.empty(0, np.intp)], [np.empty(0, np.int64)]
        for columns, rows in found:
            arm_of_code = np.array([model.arms.get(type, len(model.arms)) for type in columns.codes["action"]])
            arms.append(arm_of_code[columns["action"][rows]])
            timestamps.append(columns["timestamp"][rows])
        all_arms, all_timestamps = np.concatenate(arms), np.concatenate(timestamps)
        sample = np.lexsort((all_timestamps, all_arms))[each // 2 :: each]
        return Pending(all_arms[sample], all_timestamps[sample], each)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
