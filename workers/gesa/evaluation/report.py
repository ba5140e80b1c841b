"""One domain's evaluation, from its rows in time order."""

import math
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from gesa.errors import Refused
from gesa.evaluation import estimators
from gesa.evaluation.estimators import ENOUGH
from gesa.evaluation.replay import policy_named
from gesa.evaluation.silence import Hearing, describe
from gesa.evaluation.uplift import Trial, summarise
from gesa.join.episodes import episode_of
from gesa.join.rows import EpisodeRow
from gesa.learning.parameters import NO_SILENCE
from gesa.learning.rewards import cost_bar
from gesa.learning.silence import count_old, old_age
from gesa.meaning.meanings import Meanings
from gesa.messages.evaluations import Calibration, CalibrationBin, Evaluation, Interval, PolicyEstimate, SourceResult
from gesa.messages.events import Action, Episode
from gesa.messages.queries import RecommendQuery
from gesa.messages.times import SECOND
from gesa.policies.learned.remarks import doubt_of_silence
from gesa.policies.protocol import Choice, Policy
from gesa.policies.wording import out_of_range
from gesa.retrieval.columns import EXCLUDED, OUT_OF_RANGE, SET_ASIDE, STATED, UNDATED, traits_of
from gesa.retrieval.features import Floats, learned_outcome
from gesa.settings import DomainSettings

DEFAULT_POLICIES = ("learned", "uniform")
LATEST = 100_000

_FIGURES = 8
_MANY = 0.1
_LEAST_PROBABILITY = 1e-12

Advance = Callable[[int, int], None]  # episodes replayed, and of how many


class _Logged(NamedTuple):
    row: EpisodeRow
    number: int  # among those that may be judged; -1 if it is only to be learned from
    probability: float = 0.0  # if none was logged; negative where the action was fixed


class Log:
    """A domain's decisions as they were logged: figures of all, and the latest whole."""

    def __init__(
        self, rows: Iterable[EpisodeRow], settings: DomainSettings, meanings: Meanings, since: int | None = None
    ) -> None:
        """Policies learn from the rows before `since`, but nothing is judged by those."""
        self._settings, self._meanings = settings, meanings
        self._complete = self._pending = self._assumed = self._undated = self._unlisted = self._unprepared = 0
        self._excluded = self._out_of_range = 0
        self._sources: dict[str, int] = {}
        self._types: dict[str, int] = {}
        self._trial, self._hearing = Trial(), Hearing(settings)
        self._latest: deque[_Logged] = deque(maxlen=LATEST)
        figures = array("d")
        for row in (each for each in rows if each.state != "void"):
            if since is not None and row.timestamp < since:
                self._latest.append(_Logged(row, -1))
            else:
                figures.extend(self._count(row, len(figures) // _FIGURES))
        self._settle(*np.reshape(figures, (-1, _FIGURES)).T)

    def evaluate(self, scope: str, domain: str, policies: Sequence[str], advance: Advance) -> Evaluation:
        eligible = [e for e in self._latest if e.number >= 0 and e.probability >= 0 and self._are_settled[e.number]]
        judged = [each for each in eligible if each.probability >= _LEAST_PROBABILITY]
        logged, estimates = self._estimate(judged, policies, advance) if judged else (None, ())
        by_source = {
            source: SourceResult(int(own.sum()), self._success_rate(own), estimators.mean(self._rewards[own]))
            for source, number in sorted(self._sources.items())
            if (own := (self._source == number) & self._are_settled).any()
        }
        warnings = tuple(self._warnings(by_source, [each.probability for each in judged], len(eligible), estimates))
        found = self._complete, self._pending, by_source, logged, estimates, self._calibration(), warnings
        uplift, silence = self._trial.uplift(), describe(self._reading, self._settings)
        return Evaluation(scope, domain, *found, summarise(uplift, self._trial.unit), uplift, silence)

    def _count(self, row: EpisodeRow, number: int) -> tuple[float, ...]:
        """Returns its figures, as `_settle` takes them, unless it is set aside."""
        episode = episode_of(row)
        traits = traits_of(row, episode, self._settings)
        self._complete += row.state == "complete"
        self._pending += row.state == "pending"
        self._excluded += bool(traits & EXCLUDED)
        self._out_of_range += traits & SET_ASIDE == OUT_OF_RANGE
        if episode is None or traits & SET_ASIDE:
            return ()
        action, outcome, success, reward = episode.action, episode.outcome, False, math.nan
        if outcome:
            success, reward = learned_outcome(row, outcome, self._settings.reward_weights)
            self._assumed += outcome.assumed
            self._undated += bool(traits & UNDATED)
            self._trial.add(episode, reward)
        is_fixed = episode.holdout and action.probability == 1  # it says nothing of any other action
        self._latest.append(_Logged(row, number, -1 if is_fixed else action.probability or 0.0))
        source = "holdout" if episode.holdout else action.source or "manual"
        confidence = action.confidence if action.confidence is not None and 0 <= action.confidence <= 100 else math.nan
        return (
            self._sources.setdefault(source, len(self._sources)),
            self._types.setdefault(action.type, len(self._types)),
            row.timestamp,
            self._hearing.add(row, outcome),
            reward,
            success,
            traits & STATED,
            confidence,
        )

    def _settle(self, sources: Floats, actions: Floats, times: Floats, answers: Floats, *figures: Floats) -> None:
        """Gives silence its meaning. Where it has one, a decision is judged by its age, whether it has news or not."""
        (rewards, successes, stated, confidences), news, are_answered = figures, self._hearing.news(), answers > 0
        ages = (self._hearing.newest - times) / SECOND
        reading = self._reading = self._hearing.read(count_old(news, ages), int((~are_answered).sum()), self._assumed)
        self._are_settled = are_answered
        if reading.meaning != "unknown":
            self._are_settled = (ages >= old_age(news)) | (are_answered & (reading.share < NO_SILENCE))
            rewards = np.where(are_answered, rewards, reading.worth)
            successes = np.where(are_answered, successes, reading.meaning == "success")
        types = actions[are_answered].astype(np.intp)
        bar = cost_bar(rewards[are_answered], successes[are_answered], stated[are_answered], types)
        if reading.share < 0.5 and bar is not None:
            successes = (rewards > bar).astype(float)
        self._source, self._rewards, self._successes = sources, rewards, successes
        self._confidences = np.where(self._are_settled, confidences, np.nan)

    def _success_rate(self, among: NDArray[np.bool_]) -> Interval:
        return estimators.rate(float(self._successes[among].sum()), int(among.sum()))

    def _estimate(
        self, judged: Sequence[_Logged], names: Sequence[str], advance: Advance
    ) -> tuple[Interval, tuple[PolicyEstimate, ...]]:
        """The learned policy's expected rewards are the doubly robust estimator's model, for every policy."""
        policies = {
            name: policy_named(name, self._settings, self._meanings) for name in dict.fromkeys(["learned", *names])
        }
        self._meanings.embed_all([each.row for each in self._latest])
        for policy in policies.values():
            policy.learn([each.row for each in self._latest])
        # Until an action is met, it has the features that it is first met with.
        firsts = {each.row.action_type: each.row for each in reversed(judged)}
        catalogue = {type: _described(_episode(firsts[type]).action) for type in sorted(firsts)}
        every_type = list(catalogue)
        figures = np.empty((len(names), 3, len(judged)))
        for at, (row, _, logged_chance) in enumerate(judged):
            episode, taken = _episode(row), row.action_type
            context = replace(episode.context, tags=episode.tags + episode.context.tags)
            offered = episode.action.candidates and tuple(dict.fromkeys([*episode.action.candidates, taken]))
            catalogue[taken] = _described(episode.action)
            candidates = tuple(catalogue.get(type, type) for type in offered or every_type)
            query = RecommendQuery(context, candidates, as_of=episode.timestamp)
            choices = {name: _choose(policy, query) for name, policy in policies.items()}
            options = {name: each.options for name, each in choices.items()}
            factor = choices["learned"].position(episode.action.slot or 0)
            self._unlisted += not offered and bool(episode.action.query_id)
            self._unprepared += not any(each.support for each in options["learned"])
            rewards = {each.action.type: factor * (each.expected_reward or 0.0) for each in options["learned"]}
            for number, name in enumerate(names):
                chances = {each.action.type: each.probability for each in options[name]}
                direct = sum(chance * rewards.get(type, 0.0) for type, chance in chances.items())
                figures[number, :, at] = chances.get(taken, 0.0) / logged_chance, rewards[taken], direct
            advance(at + 1, len(judged))
        earned = self._rewards[[each.number for each in judged]]
        return estimators.mean(earned), tuple(
            estimators.off_policy(policy, weights, earned, foreseen, direct)
            for policy, (weights, foreseen, direct) in zip(names, figures, strict=True)
        )

    def _calibration(self) -> Calibration | None:
        tenths = np.minimum(np.floor(self._confidences / 10), 9)
        bins = tuple(
            CalibrationBin(int(own.sum()), float(self._confidences[own].mean()), self._success_rate(own))
            for tenth in range(10)
            if (own := tenths == tenth).any()
        )
        total = sum(bin.episodes for bin in bins)
        gaps = sum(bin.episodes * abs(bin.confidence / 100 - bin.success.value) for bin in bins)
        return Calibration(total, gaps / total, bins) if total else None

    def _warnings(
        self,
        sources: Mapping[str, SourceResult],
        chances: Sequence[float],
        eligible: int,
        estimates: Sequence[PolicyEstimate],
    ) -> Iterable[str]:
        if self._complete < ENOUGH:
            yield f"Too few episodes to support any claim: {self._complete} complete, and {ENOUGH} is the least."
        elif few := [source for source, own in sources.items() if own.episodes < ENOUGH]:
            yield f"Too few episodes to judge {' or '.join(few)}: fewer than {ENOUGH}."
        yield from doubt_of_silence(self._reading)
        if self._excluded:
            yield f"The setting `exclude` leaves out {self._excluded:,} of the decisions."
        if self._out_of_range and self._settings.reward_range:
            yield out_of_range(self._out_of_range, self._settings.reward_range)
        if (share := float(np.mean(~self._are_settled)) if len(self._rewards) else 0) > _MANY:
            pending = "of the outcomes are still pending. If bad news is slower, these figures flatter"
            young = "of the decisions are too young to be judged"
            yield f"{share:.0%} {pending if self._reading.meaning == 'unknown' else young}."
        if self._assumed and self._reading.meaning == "failure":
            yield f"{self._assumed:,} outcomes were assumed at their deadline, and count as failures."
        if len(sources.keys() - {"holdout"}) > 1:
            yield "Sources are compared as they occurred: a gap may come from the cases that each one was given."
        if not chances:
            yield "No probabilities were logged (action.probability), so no policy can be estimated."
        elif min(chances) == 1:
            yield "Every logged probability is 1: nothing was explored, so other policies cannot be estimated."
        elif len(chances) < eligible:
            yield f"Only {len(chances):,} of {eligible:,} episodes have a probability to judge policies by."
        if self._undated > _MANY * self._complete:
            yield f"Times are missing: {self._undated:,} actions have no timestamp, so their order may mean nothing."
        if self._unprepared > max(len(chances) / 2, 2 * ENOUGH):
            yield (
                f"For {self._unprepared:,} of {len(chances):,} actions, hardly any outcome was known at their time, so "
                "learned can do no better than uniform. Are times missing (timestamp, outcome.observedAt)?"
            )
        if self._unlisted:
            yield f"{self._unlisted:,} recommendations list no candidates, so every action is taken to have been one."
        if chances and self._complete > LATEST:
            yield f"Policies are judged on the latest {LATEST:,} episodes."
        for estimate in estimates:
            if estimate.effective_sample_size < ENOUGH:
                size = estimate.effective_sample_size
                yield f"Too few episodes agree with {estimate.policy} to estimate it: effectively {size:.0f}."
            elif not estimate.reliable:
                yield f"The estimates for {estimate.policy} are unreliable: it takes actions that the log never tried."


def _episode(row: EpisodeRow) -> Episode:
    episode = episode_of(row)
    assert episode
    return episode


def _described(action: Action) -> Action:
    return Action(action.type, features=action.features)


def _choose(policy: Policy, query: RecommendQuery) -> Choice:
    """A logged vector of the wrong length is ignored, where a query would be refused."""
    try:
        return policy.choose(query)
    except Refused:
        return policy.choose(replace(query, context=replace(query.context, vector=None)))
