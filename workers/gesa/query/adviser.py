"""Gathers what a domain's policy needs, and lets it choose."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from gesa import metrics
from gesa.messages import times
from gesa.messages.events import fold
from gesa.messages.queries import RecommendQuery, RetrieveQuery
from gesa.messages.replies import Recommendation
from gesa.policies import published, signals
from gesa.policies.learned import selection as learned
from gesa.policies.learned.examples import Example
from gesa.policies.parameters import Precedent
from gesa.policies.protocol import candidates_of, cold_start
from gesa.query.domain_cache import DomainCache
from gesa.query.recommendation import Deliberation, recommend
from gesa.query.retriever import Retriever
from gesa.settings import Settings


class Adviser:
    def __init__(self, settings: Settings, cache: DomainCache, retriever: Retriever) -> None:
        self._settings = settings
        self._cache = cache
        self._retriever = retriever

    def recommend(self, query: RecommendQuery, query_id: str) -> Recommendation:
        domain = fold(query.context.domain)
        reply = recommend(query, query_id, self.deliberate(query), apprentice=self._settings.domain(domain).apprentice)
        if query.as_of is None:
            metrics.TEMPERATURE.set(domain, reply.temperature)
        return reply

    def deliberate(self, query: RecommendQuery) -> Deliberation:
        domain = fold(query.context.domain)
        settings = self._settings.domain(domain)
        as_of = None if query.as_of is None else times.to_micros(query.as_of)
        with self._cache.learner(query.scope, domain) as learner:
            index = learner.index
            episodes = index.count_complete(as_of)
            if episodes < signals.COLD_START_EPISODES:
                return Deliberation(cold_start(query), episodes, 100.0, signals.Velocity(), index.count_pending)
            temperature = learner.temperature(episodes, as_of)
            velocity = learner.velocity(fold(query.context.dimension or ""), as_of)
            if query.excludes_everything:
                choice = cold_start(query)
            elif settings.policy == "gesa":
                precedents = self._most_similar(query, settings.retrieved)
                choice = published.choose(query, precedents, temperature, velocity, settings.reward_weights)
            elif knowledge := learner.knowledge(episodes, as_of):
                choice = learned.choose(
                    query, knowledge, temperature, velocity, cited=settings.retrieved, read=self._read_examples
                )
            else:
                choice = cold_start(query)
        return Deliberation(choice, episodes, temperature, velocity, index.count_pending)

    def _most_similar(self, query: RecommendQuery, limit: int) -> list[Precedent]:
        retriever = self._retriever
        similar = RetrieveQuery(query.context, limit, as_of=query.as_of, scope=query.scope)
        found = retriever.with_episodes(retriever.search(similar))
        types = candidates_of(query)
        if types and not any(episode.action.type in types for _, episode in found):
            hits = [hit for type in types for hit in retriever.search(replace(similar, action_type=type))]
            found = retriever.with_episodes(sorted(hits)[:limit])
        return [
            Precedent(episode.id, episode.action, episode.outcome, -hit.negative_log_score)
            for hit, episode in found
            if episode.outcome
        ]

    def _read_examples(self, weighted: Sequence[tuple[Example, float]]) -> list[Precedent]:
        weights = dict(weighted)
        return [
            Precedent(episode.id, episode.action, episode.outcome, math.log(max(weights[example], 1e-300)))
            for example, episode in self._retriever.with_episodes(list(weights))
            if episode.outcome
        ]
