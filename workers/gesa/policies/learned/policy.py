"""The `learned` policy: keeps one domain's model in step with its episodes."""

import random
import time
from collections.abc import Sequence
from concurrent.futures import Executor, Future
from functools import partial

import numpy as np

from gesa.blocking import unlocked
from gesa.join.rows import EpisodeRow
from gesa.messages import times
from gesa.messages.queries import RecommendQuery
from gesa.policies.annealing import AnnealingPolicy, History
from gesa.policies.failures import FitFailures
from gesa.policies.learned.censoring import Pending
from gesa.policies.learned.fit import Fit, Snapshot, line_for, room_for, take_snapshot
from gesa.policies.learned.model import Model
from gesa.policies.learned.selection import Knowledge, select
from gesa.policies.protocol import Choice, Option, Tune, cold_start
from gesa.policies.signals import Velocity
from gesa.policies.tuning import Box
from gesa.retrieval.features import Floats
from gesa.retrieval.index import Block, DomainIndex
from gesa.settings import DomainSettings

_QUICK_FIT = 500  # episodes; a reply may wait for a model this small, as the last one would be much worse
_REST = 3  # times as long as the last fit took
_PENDING_SAMPLE = 2000
_MOST_NOTED = 4096  # rows, while a fit runs; after more, it is stale anyway
_PRESENT = "present"  # names its fit among the failures, where a past one goes by its line


class LearnedPolicy(AnnealingPolicy):
    """Given a background, large models are fitted there while the last one serves."""

    def __init__(
        self, settings: DomainSettings, index: DomainIndex, history: History, background: Executor | None
    ) -> None:
        super().__init__(settings, index, history)
        self._background = background
        self._is_behind = False
        self._present: Fit | None = None
        self._past: Fit | None = None
        self._next: Future[Fit] | None = None
        self._noted: list[EpisodeRow] = []  # since the next fit's snapshot
        self._known: tuple[object, Knowledge] | None = None
        self._failures = FitFailures()

    @property
    def nbytes(self) -> int:
        return super().nbytes + sum(fit.model.nbytes for fit in (self._present, self._past) if fit)

    def prepend(self, blocks: Sequence[Block]) -> None:
        super().prepend(blocks)
        self._known = self._past = None
        self._is_behind = True

    def tend(self) -> bool:
        episodes = self.index.count_complete(None)
        if busy := bool(self._is_behind and self._present and self._background and episodes >= _QUICK_FIT):
            self.index.refresh()
            self._catch_up(self.index.count_complete(None))
        return busy

    def _choose(self, query: RecommendQuery, episodes: int, temperature: float, velocity: Velocity) -> Choice:
        as_of = None if query.as_of is None else times.to_micros(query.as_of)
        is_past = as_of is not None and episodes < self.index.count_complete(None)
        fit = self._fit_as_of(episodes, as_of) if is_past else self._catch_up(episodes)
        failure = self._failures.cause(line_for(episodes) if is_past else _PRESENT)
        if fit is None:
            return _without_a_model(query, failure)
        now = times.now() if as_of is None else as_of
        moment = fit, as_of, now // times.SECOND
        if self._known is None or self._known[0] != moment:
            rates = fit.model.delays.rates(self._pending(fit.model, as_of), now, len(fit.model.support))
            self._known = moment, Knowledge(fit.model, rates)
        meaning = None if fit.model.space is None else self.index.meanings.of_query(query.context, fit.model.space)
        choice = select(query, meaning, self._known[1], temperature, velocity, self._settings.retrieved)
        choice.tune = choice.tune and partial(self._tune, choice.tune, choice.warnings)
        if failure:
            choice.failure = failure
            choice.warnings.append(
                f"The last fit failed ({failure}), so the model has {fit.episodes:,} of {episodes:,} episodes."
            )
        elif self.index.is_whole and episodes > 1.2 * fit.line + room_for(episodes):
            choice.warnings.append(f"The model is catching up: it has {fit.line:,} of {episodes:,} episodes so far.")
        return choice

    def _tune(self, tune: Tune, warnings: list[str], option: Option, box: Box, dice: random.Random) -> Floats:
        """A tuner is fitted on first use, which may fail like any fit."""
        name, point = (option.action.type, box.ranges), None
        if not self._failures.is_resting(name):
            point = self._failures.attempt(name, partial(tune, option, box, dice))
        if point is None:
            warnings.append(
                f"The tuner's fit failed ({self._failures.cause(name)}), so its numbers are drawn at random."
            )
        return box.anywhere(dice) if point is None else point

    def _note(self, row: EpisodeRow) -> None:
        super()._note(row)
        self._known = self._past = None
        if row.state != "pending" or row.is_withdrawn:
            self._is_behind = True
            if self._present:
                self._present.note(row)
            if self._next and len(self._noted) <= _MOST_NOTED:
                self._noted.append(row)

    def _catch_up(self, episodes: int) -> Fit | None:
        """Returns the last fit that succeeded."""
        if self._next and self._next.done():
            with unlocked():
                finished, self._next = self._next, None
                if fit := self._failures.attempt(_PRESENT, finished.result):
                    self._present, fit.is_stale = fit, len(self._noted) > _MOST_NOTED
                    for row in self._noted:
                        fit.note(row)
        fit = self._present
        if self._failures.is_resting(_PRESENT) or (fit and not self._is_behind and episodes == fit.episodes):
            return fit
        if fit is None or not fit.is_whole(episodes):
            if fit and self._background and episodes >= _QUICK_FIT:
                if self._next is None and self.index.is_whole and time.monotonic() >= fit.rests_until(_REST):
                    self._noted = []
                    self._next = self._background.submit(
                        self._fit, self._snapshot(episodes, None), fit.model.trials.in_use
                    )
                return fit
            if not (fit := self._failures.attempt(_PRESENT, partial(self._fit, self._snapshot(episodes, None)))):
                return self._present
        self._present, self._next, self._known = fit, None, None
        self._is_behind = not self._failures.attempt(_PRESENT, partial(fit.follow, episodes))
        return fit

    def _fit_as_of(self, episodes: int, as_of: int | None) -> Fit | None:
        """No other model stands in for one that fails, as it might know what came later."""
        if self._failures.is_resting(line := line_for(episodes)):
            return None
        if self._past is None or not self._past.reaches(episodes, as_of or 0):
            self._past = self._failures.attempt(line, partial(self._fit, self._snapshot(episodes, as_of)))
        return self._past and self._failures.attempt(line, partial(self._past.follow, episodes))

    def _fit(self, snapshot: Snapshot, tuned: Sequence[tuple[str, Box]] = ()) -> Fit:
        with unlocked():
            return Fit(snapshot, self._settings, self.index.meanings, tuned)

    def _snapshot(self, episodes: int, as_of: int | None) -> Snapshot:
        with unlocked():
            return take_snapshot(self.index, episodes, as_of, self._settings.window)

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


def _without_a_model(query: RecommendQuery, failure: str | None) -> Choice:
    choice = cold_start(query)
    choice.failure, choice.remark = failure, "There is no model, as its fit failed."
    choice.warnings.append(f"The fit failed ({failure}), so history is not used, as in a cold start.")
    return choice
