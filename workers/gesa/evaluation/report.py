"""One domain's evaluation, from its rows in time order."""

from array import array
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from gesa.evaluation import estimators
from gesa.evaluation.estimators import ENOUGH
from gesa.evaluation.replay import policy_named
from gesa.join.rows import EpisodeRow, read_episode
from gesa.messages.evaluations import Calibration, CalibrationBin, Evaluation, Interval, PolicyEstimate, SourceResult
from gesa.messages.events import Action
from gesa.messages.queries import RecommendQuery
from gesa.retrieval.features import learned_reward
from gesa.settings import DomainSettings

DEFAULT_POLICIES = ("learned", "uniform")
LATEST = 100_000

_MANY_PENDING = 0.1
_LEAST_PROBABILITY = 1e-12

Advance = Callable[[int, int], None]  # episodes replayed, and of how many


class _Logged(NamedTuple):
    row: EpisodeRow
    reward: float
    probability: float


class Log:
    """A domain's episodes as they were logged: counts of all, and the latest whole."""

    def __init__(self, rows: Iterable[EpisodeRow], settings: DomainSettings) -> None:
        self._settings = settings
        self._complete = self._pending = self._assumed = 0
        self._rewards: dict[str, array[float]] = defaultdict(lambda: array("d"))
        self._successes: dict[str, int] = defaultdict(int)
        self._bins = [[0.0, 0.0, 0.0] for _ in range(10)]  # episodes, confidence and successes, summed
        self._latest: deque[_Logged] = deque(maxlen=LATEST)
        for row in rows:
            self._pending += row.state == "pending"
            if row.body:
                self._count(row)

    def evaluate(self, scope: str, domain: str, policies: Sequence[str], advance: Advance) -> Evaluation:
        judged = [each for each in self._latest if each.probability >= _LEAST_PROBABILITY]
        logged, estimates = self._estimate(judged, policies, advance) if judged else (None, ())
        by_source = {
            source: SourceResult(
                len(rewards), estimators.rate(self._successes[source], len(rewards)), estimators.mean(np.array(rewards))
            )
            for source, rewards in sorted(self._rewards.items())
        }
        warnings = tuple(self._warnings([each.probability for each in judged], estimates))
        counts = self._complete, self._pending
        return Evaluation(scope, domain, *counts, by_source, logged, estimates, self._calibration(), warnings)

    def _count(self, row: EpisodeRow) -> None:
        episode = read_episode(row.body)
        assert episode.outcome
        action, reward = episode.action, learned_reward(episode.outcome, self._settings.reward_weights)
        source = action.source or "manual"
        self._complete += 1
        self._assumed += not row.outcome_revision
        self._rewards[source].append(reward)
        self._successes[source] += row.success
        self._latest.append(_Logged(row, reward, action.probability or 0.0))
        if action.confidence is not None and 0 <= action.confidence <= 100:
            sums = self._bins[min(int(action.confidence // 10), 9)]
            sums[:] = sums[0] + 1, sums[1] + action.confidence, sums[2] + row.success

    def _estimate(
        self, judged: Sequence[_Logged], names: Sequence[str], advance: Advance
    ) -> tuple[Interval, tuple[PolicyEstimate, ...]]:
        """The learned policy's expected rewards are the doubly robust estimator's model, for every policy."""
        policies = {name: policy_named(name, self._settings) for name in dict.fromkeys(["learned", *names])}
        for policy in policies.values():
            policy.learn([each.row for each in self._latest])
        offered = tuple(Action(type) for type in sorted({each.row.action_type for each in judged}))
        figures = np.empty((len(names), 3, len(judged)))
        for at, (row, _, logged_chance) in enumerate(judged):
            episode, taken = read_episode(row.body), row.action_type
            context = replace(episode.context, tags=episode.tags + episode.context.tags)
            query = RecommendQuery(context, offered, as_of=episode.timestamp)
            options = {name: policy.choose(query).options for name, policy in policies.items()}
            rewards = {each.action.type: each.expected_reward or 0.0 for each in options["learned"]}
            for number, name in enumerate(names):
                chances = {each.action.type: each.probability for each in options[name]}
                direct = sum(chance * rewards.get(type, 0.0) for type, chance in chances.items())
                figures[number, :, at] = chances.get(taken, 0.0) / logged_chance, rewards[taken], direct
            advance(at + 1, len(judged))
        earned = np.array([each.reward for each in judged])
        return estimators.mean(earned), tuple(
            estimators.off_policy(policy, weights, earned, foreseen, direct)
            for policy, (weights, foreseen, direct) in zip(names, figures, strict=True)
        )

    def _calibration(self) -> Calibration | None:
        bins = tuple(
            CalibrationBin(int(count), confidence / count, estimators.rate(successes, int(count)))
            for count, confidence, successes in self._bins
            if count
        )
        total = sum(bin.episodes for bin in bins)
        gaps = sum(bin.episodes * abs(bin.confidence / 100 - bin.success.value) for bin in bins)
        return Calibration(total, gaps / total, bins) if total else None

    def _warnings(self, chances: Sequence[float], estimates: Sequence[PolicyEstimate]) -> Iterable[str]:
        if self._complete < ENOUGH:
            yield f"Too few episodes to support any claim: {self._complete} complete, and {ENOUGH} is the least."
        elif few := [source for source, rewards in self._rewards.items() if len(rewards) < ENOUGH]:
            yield f"Too few episodes to judge {' or '.join(few)}: fewer than {ENOUGH}."
        if (share := self._pending / max(self._complete + self._pending, 1)) > _MANY_PENDING:
            yield f"{share:.0%} of the outcomes are still pending. If bad news is slower, these figures flatter."
        if self._assumed:
            yield f"{self._assumed:,} outcomes were assumed at their deadline, and count as failures."
        if len(self._rewards) > 1:
            yield "Sources are compared as they occurred: a gap may come from the cases that each one was given."
        if not chances:
            yield "No probabilities were logged (action.probability), so no policy can be estimated."
        elif min(chances) == 1:
            yield "Every logged probability is 1: nothing was explored, so other policies cannot be estimated."
        elif len(chances) < len(self._latest):
            yield f"Only {len(chances):,} of {len(self._latest):,} episodes have a probability to judge policies by."
        if chances and self._complete > LATEST:
            yield f"Policies are judged on the latest {LATEST:,} episodes."
        for estimate in estimates:
            if estimate.effective_sample_size < ENOUGH:
                size = estimate.effective_sample_size
                yield f"Too few episodes agree with {estimate.policy} to estimate it: effectively {size:.0f}."
            elif not estimate.reliable:
                yield f"The estimates for {estimate.policy} are unreliable: it takes actions that the log never tried."
