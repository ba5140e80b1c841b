"""Standing recommendations, for the contexts listed under `watch`."""

from collections.abc import Callable

from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from gesa.installation import Installation
from gesa.messages import times
from gesa.messages.base import encode
from gesa.messages.events import fold
from gesa.messages.queries import RecommendQuery
from gesa.messages.replies import Recommendation
from gesa.policies.protocol import share_out
from gesa.query.debounce import Debouncer, mark_of
from gesa.query.domain_cache import DomainCache
from gesa.query.recommend import plan_recommend
from gesa.retrieval.reader import Fetched
from gesa.settings import Settings
from gesa.stores.meta import recall, remember


class Watcher:
    """What was last announced is kept in the store, so that a restart or another worker does not announce it again."""

    def __init__(self, settings: Settings, cache: DomainCache, stores: Installation) -> None:
        self._settings = settings
        self._cache = cache
        self._stores = stores
        self._queries = {f"standing-{xxh3_64_hexdigest(encode(query))}": query for query in settings.watch}
        self._debouncers: dict[str, Debouncer] = {}

    def look(self, is_mine: Callable[[RecommendQuery], bool]) -> list[tuple[str, str, Recommendation]]:
        """The news in this worker's domains: the watch's name, the new leader, and what to publish."""
        news = []
        for name, query in self._queries.items():
            domain = fold(query.context.domain)
            if not is_mine(query):
                self._debouncers.pop(name, None)
                continue
            if name not in self._debouncers:
                self._debouncers[name] = Debouncer(recall(self._stores.cold.clickhouse, name))
            choice = self._cache.choose_soon(query, needs_all=True)
            if choice and self._debouncers[name].is_news(choice):
                share_out(choice.options, [1.0] * len(choice.options), max_exploration=0)
                plan = plan_recommend(
                    query, f"{name}-{times.now()}", choice, replace(self._settings.domain(domain), holdout=0)
                )
                reply = replace(plan.render(Fetched(self._stores, plan.cited)), standing=True)
                news.append((name, choice.options[0].action.type, reply))
        return news

    def published(self, name: str, leader: str) -> None:
        remember(self._stores.cold.clickhouse, name, mark_of(leader))
        self.note(name, leader)

    def note(self, name: str, leader: str) -> None:
        """That it has been announced, by whomever."""
        self._debouncers.setdefault(name, Debouncer(None)).announced = mark_of(leader)
