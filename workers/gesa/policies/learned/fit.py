"""A model of a domain's episodes up to a line, which then learns the few after it one by one.

Where the line falls depends on the number of episodes alone, so that a restart or another worker draws it alike.
"""

import time
from collections.abc import Sequence
from typing import NamedTuple

from gesa.blocking import unlocked
from gesa.join.rows import EpisodeRow
from gesa.meaning.meanings import Meanings
from gesa.messages import times
from gesa.policies.learned.examples import Example, example_of
from gesa.policies.learned.model import Model
from gesa.policies.learned.table import gather
from gesa.policies.learned.threads import one_thread
from gesa.policies.tuning import Box
from gesa.retrieval.columns import COMPLETE, Columns
from gesa.retrieval.index import Block, DomainIndex
from gesa.settings import DomainSettings

_FEW = 8  # episodes, which are learned in about the time of a reply


def room_for(episodes: int) -> int:
    """How many episodes lie between two lines: 32 for thousands, and at most 256."""
    bits = episodes.bit_length()
    return 1 << max(min(max(bits - 4, 0), 5), min(bits - 8, 8))


def line_for(episodes: int) -> int:
    """How many of them are fitted."""
    return episodes - episodes % room_for(episodes)


class Snapshot(NamedTuple):
    """The blocks that a fit needs, which no later change touches."""

    blocks: list[Columns]
    line: int
    skipped: int  # complete episodes in older blocks
    horizon: int  # it lacks some of the outcomes that were observed from then on


def take_snapshot(index: DomainIndex, episodes: int, as_of: int | None, window: int) -> Snapshot:
    """Of the blocks that could hold one of the latest `window` of these episodes."""
    summaries = [(block, summary) for block in index.blocks if (summary := block.summary)]
    horizon = min(
        (s.first_observed for _, s in summaries if as_of is not None and s.first_observed > as_of), default=None
    )
    summaries = [pair for pair in summaries if horizon is None or pair[1].first_observed < horizon]
    wanted, floor = window + room_for(episodes), None
    for block, summary in sorted(summaries, key=lambda pair: -pair[1].first_observed):
        wanted -= _complete_in(block) * (as_of is None or summary.last_observed <= as_of)
        if wanted <= 0:
            floor = summary.first_observed
            break
    older = {block for block, summary in summaries if floor is not None and summary.last_observed < floor}
    blocks = [index.columns_of(block).snapshot() for block, _ in summaries if block not in older]
    return Snapshot(blocks, line_for(episodes), sum(map(_complete_in, older)), horizon or times.LATEST)


class Fit:
    """Making one touches nothing but its snapshot, so any thread may."""

    def __init__(
        self, snapshot: Snapshot, settings: DomainSettings, meanings: Meanings, tuned: Sequence[tuple[str, Box]]
    ) -> None:
        """`tuned` are the actions and ranges that queries will probably name."""
        self._meanings = meanings
        self._began = time.monotonic()
        self.line = self.episodes = snapshot.line
        self.is_stale = False
        self._room, self._horizon, self._settings = room_for(self.line), snapshot.horizon, settings
        with one_thread():
            table, later = gather(snapshot.blocks, self.line - snapshot.skipped, settings.window, self._room)
            self.model = Model(table, settings.tau_days * times.DAY, self._room)
        for type, box in tuned:
            self.model.trials.tuner(type, box)
        self._last = table.last
        self._later = {example.citation.id: example for example in later}
        self._learned: list[Example] = []
        self._seconds = time.monotonic() - self._began

    def rests_until(self, times_as_long: float) -> float:
        return self._began + (1 + times_as_long) * self._seconds

    def note(self, row: EpisodeRow) -> None:
        """Of a row that the index has taken. One that removes or replaces a fitted episode shows in the count."""
        if row.body and not self.is_stale:
            example, held = example_of(row, self._settings.reward_weights, self._meanings), self._later.get(row.id)
            if held is None or example.revisions >= held.revisions:
                self._later[row.id] = example
            self.is_stale = example.order <= self._last or len(self._later) >= self._room

    def is_whole(self, episodes: int) -> bool:
        """Whether it has just the episodes that the domain has now."""
        return not self.is_stale and self.line == line_for(episodes) == episodes - len(self._later)

    def reaches(self, episodes: int, as_of: int) -> bool:
        """Whether it can serve for that time, given that nothing has changed since it was made."""
        return self.line == line_for(episodes) and as_of < self._horizon

    def follow(self, episodes: int) -> "Fit":
        """Learns the episodes after the line, up to that many in all. If one fails, none is learned."""
        fresh = sorted(self._later.values())[: episodes - self.line]
        if fresh[: len(self._learned)] != self._learned:
            self._unlearn()
        try:
            with unlocked(when=len(fresh) - len(self._learned) > _FEW):
                for example in fresh[len(self._learned) :]:
                    self.model.learn(example)
        except Exception:
            self._unlearn()
            raise
        self._learned, self.episodes = fresh, episodes
        return self

    def _unlearn(self) -> None:
        self.model.unlearn()
        self._learned, self.episodes = [], self.line


def _complete_in(block: Block) -> int:
    return sum(count for (state, _), count in block.counts.items() if state == COMPLETE)
