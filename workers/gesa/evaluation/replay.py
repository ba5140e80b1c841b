"""Walks a log in time order, so that a policy knows only the outcomes that were observed before each action."""

import re
from bisect import bisect_left
from collections.abc import Sequence

from msgspec.structs import replace

from gesa.errors import GesaError, Refused
from gesa.join.rows import EpisodeRow
from gesa.meaning.meanings import Meanings
from gesa.messages.queries import RecommendQuery
from gesa.messages.times import to_micros
from gesa.policies.catalogue import Baseline, make_policy
from gesa.policies.cooling import Completion
from gesa.policies.protocol import Choice, Policy
from gesa.retrieval.index import DomainIndex
from gesa.settings import DomainSettings

_LAG = 32  # outcomes are passed on when they are this share of those before, so that a long log does not take hours


class LogReplay:
    """A Policy that holds rows back from the one that the settings name. Ask it in the order of `as_of`."""

    def __init__(self, settings: DomainSettings, meanings: Meanings) -> None:
        index = DomainIndex(lambda start, end: (), settings.reward_weights, meanings, lambda: None)
        index.load()
        self._policy = make_policy(settings, index, self)
        self._rows: list[EpisodeRow] = []
        self._told = 0

    def learn(self, rows: Sequence[EpisodeRow]) -> None:
        self._rows[self._told :] = sorted([*self._rows[self._told :], *rows], key=_known_from)

    def choose(self, query: RecommendQuery) -> Choice:
        assert query.as_of
        told, known = self._told, bisect_left(self._rows, to_micros(query.as_of), key=_known_from)
        if known - told > told // _LAG:
            self._told = known
            self._policy.learn(self._rows[told:known])
        choice = self._policy.choose(replace(query, as_of=None))
        if choice.failure:
            raise GesaError(
                f"the policy cannot be judged, as its fit on {self._told:,} episodes failed: {choice.failure}"
            )
        return choice

    def first_completed(self, count: int) -> list[Completion]:
        return sorted((row.sequence, row.id, row.first_reward, row.observed) for row in self._rows[: self._told])[
            :count
        ]


def policy_named(name: str, settings: DomainSettings, meanings: Meanings) -> Policy:
    """One that has learned nothing yet."""
    if name in ("learned", "gesa"):
        return LogReplay(replace(settings, policy=name), meanings)
    if name != "uniform" and not re.fullmatch("always:.+", name, re.DOTALL):
        raise Refused("invalid", f"the policy is {name!r}; expected learned, gesa, uniform or always:ACTION")
    return Baseline(name.partition(":")[2] or None)


def _known_from(row: EpisodeRow) -> int:
    """An outcome that is dated before its own action still must not inform it."""
    return max(row.observed, row.timestamp)
