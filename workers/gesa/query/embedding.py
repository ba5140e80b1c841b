"""Embeds the texts of the loaded domains' episodes: a few at once, and many in the background."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

from gesa.join.rows import EpisodeRow, read_episode
from gesa.meaning.embedder import Vector
from gesa.meaning.meanings import WORDS, Meanings
from gesa.meaning.store import VectorRow
from gesa.policies.annealing import AnnealingPolicy

_AT_ONCE = 256
_SAVE_SECONDS = 2


class _Batch(NamedTuple):
    policy: AnnealingPolicy
    rows: list[EpisodeRow]
    texts: list[str]
    vectors: "Future[Vector]"


class Backlog:
    """Only the model runs on another thread. Its results reach the index and ClickHouse through `tend`."""

    def __init__(self, meanings: Meanings, save: Callable[[Sequence[VectorRow]], None]) -> None:
        self._meanings, self._save = meanings, save
        self._thread = ThreadPoolExecutor(1, "embed")
        self._batch: _Batch | None = None
        self._saved_at = time.monotonic()

    def embed_now(self, policy: AnnealingPolicy, most: int) -> None:
        """All that wait, unless there are more than `most`."""
        if 0 < policy.index.spaces[WORDS] <= most and (rows := list(policy.index.unembedded())):
            if texts := self._lacking(rows):
                self._meanings.remember(texts, self._meanings.embedder.embed(texts))
            policy.learn(rows)

    def tend(self, policy: AnnealingPolicy) -> bool:
        """Returns whether any of its texts still wait."""
        if self._batch and self._batch.vectors.done():
            self._collect()
        rows = list(islice(policy.index.unembedded(), _AT_ONCE)) if policy.index.spaces[WORDS] else []
        if rows and not self._batch:
            if texts := self._lacking(rows):
                self._batch = _Batch(policy, rows, texts, self._thread.submit(self._meanings.embedder.embed, texts))
            else:
                policy.learn(rows)
        return bool(rows)

    def save(self, *, now: bool = False) -> None:
        """Every few seconds, as each insert makes a part."""
        if now and self._batch:
            self._collect()
        if self._meanings.unsaved and (now or time.monotonic() > self._saved_at + _SAVE_SECONDS):
            self._save(self._meanings.unsaved)
            self._meanings.unsaved, self._saved_at = [], time.monotonic()

    def clear(self, in_scope: Callable[[str], bool]) -> None:
        self._batch = None
        self._meanings.clear(in_scope)

    def _collect(self) -> None:
        assert self._batch
        (policy, rows, texts, vectors), self._batch = self._batch, None
        self._meanings.remember(texts, vectors.result())
        policy.learn(rows)

    def _lacking(self, rows: Sequence[EpisodeRow]) -> list[str]:
        return self._meanings.lacking([read_episode(row.body).context.text or "" for row in rows])
