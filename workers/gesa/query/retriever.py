"""Finds similar episodes in the indexes, and reads their bodies."""

import math
from collections.abc import Sequence
from typing import TypeVar

from gesa.errors import Refused
from gesa.messages import times
from gesa.messages.base import encode
from gesa.messages.events import Episode, fold
from gesa.messages.queries import RetrieveQuery
from gesa.messages.replies import Match
from gesa.query.domain_cache import DomainCache
from gesa.retrieval.index import DomainIndex
from gesa.retrieval.reader import Cited, EpisodeReader
from gesa.retrieval.scoring import Scorer
from gesa.retrieval.search import Hit, search
from gesa.settings import Settings

C = TypeVar("C", bound=Cited)

_BODIES_AT_ONCE = 200


class Retriever:
    def __init__(self, settings: Settings, cache: DomainCache, reader: EpisodeReader) -> None:
        self._settings = settings
        self._cache = cache
        self._reader = reader

    def matches(self, query: RetrieveQuery, max_bytes: float) -> tuple[Match, ...]:
        return tuple(
            Match(episode, hit.similarity, weight, hit.similarity * weight)
            for hit, episode in self.with_episodes(self.search(query), max_bytes)
            for weight in [math.exp(hit.log_weight)]
        )

    def search(self, query: RetrieveQuery) -> list[Hit]:
        own, now = fold(query.context.domain), times.now()
        others = [domain for domain in self._cache.domains(query.scope) if domain != own] if query.cross_domain else []
        weights = self._settings.domain(own).weights

        def prepare(domain: str) -> tuple[DomainIndex, Scorer]:
            index, tau = self._cache.index(query.scope, domain), self._settings.domain(domain).tau_days
            return index, Scorer(query, now, weights, same_domain=domain == own, tau_days=tau, spread=index.spread)

        return search(map(prepare, [own, *others]), query.limit)

    def with_episodes(self, hits: Sequence[C], max_bytes: float = math.inf) -> list[tuple[C, Episode]]:
        found: list[tuple[C, Episode]] = []
        for start in range(0, len(hits), _BODIES_AT_ONCE):
            if start and len(encode([episode for _, episode in found])) > max_bytes:
                raise Refused("too_large", f"the reply would have over {max_bytes:,} bytes; ask for a lower limit")
            chunk = hits[start : start + _BODIES_AT_ONCE]
            found += ((hit, body) for hit, body in zip(chunk, self._reader.episodes(chunk), strict=True) if body)
        return found
