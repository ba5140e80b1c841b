"""How the learner reads a domain's silence, for those who have its rows and no model."""

from array import array

import numpy as np

from gesa.join.rows import EpisodeRow
from gesa.learning import News
from gesa.learning.silence import Reading, read_silence
from gesa.messages.evaluations import SilenceReading
from gesa.messages.events import EpisodeOutcome
from gesa.messages.times import SECOND
from gesa.policies.learned.line import silence_of
from gesa.policies.learned.remarks import of_silence
from gesa.retrieval.news import news_of
from gesa.settings import DomainSettings


class Hearing:
    """Collects the news of some decisions, which are numbered as they are added."""

    def __init__(self, settings: DomainSettings) -> None:
        self._settings, self._items, self._count = settings, array("d"), 0
        self.newest = -(2**63)  # the time of the newest event

    def add(self, row: EpisodeRow, outcome: EpisodeOutcome | None) -> bool:
        """Returns whether it has any."""
        items = list(news_of(row, outcome, self._settings))
        for time, *figures in items:
            self._items.extend((self._count, max(time - row.timestamp, 0) / SECOND, *figures))
        self.newest = max(self.newest, row.timestamp, *(each[0] for each in items))
        self._count += 1
        return bool(items)

    def news(self) -> News:
        rows, delays, rewards, *flags = np.reshape(self._items, (-1, 6)).T
        return News(rows.astype(np.intp), delays, rewards, *(each > 0 for each in flags))

    def read(self, old: tuple[int, int], silent: int, assumed: int) -> Reading:
        """`old` is as `count_old` gives it. Of all the silent decisions, some are assumed."""
        setting = silence_of(self._settings, silent, assumed)
        return read_silence(self.news(), *old, setting, self._settings.default_reward)


def describe(reading: Reading, settings: DomainSettings) -> SilenceReading:
    """Returns it as a message."""
    worth = None if reading.meaning == "unknown" else reading.worth
    return SilenceReading(reading.meaning, worth, reading.share, of_silence(reading, settings))
