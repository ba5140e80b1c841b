"""Standing recommendations, for the contexts listed under `watch`."""

from collections.abc import Callable

from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from gesa.join.store import JoinStore
from gesa.messages import times
from gesa.messages.base import encode
from gesa.messages.events import fold
from gesa.messages.replies import Recommendation
from gesa.policies.protocol import share_out
from gesa.query.adviser import Adviser
from gesa.query.debounce import Debouncer, mark_of
from gesa.query.recommendation import recommend
from gesa.settings import Settings


class Watcher:
    """What was last announced is kept in the store, so that a restart or another worker does not announce it again."""

    def __init__(self, settings: Settings, adviser: Adviser, cold: JoinStore) -> None:
        self._settings = settings
        self._adviser = adviser
        self._cold = cold
        self._queries = {f"standing-{xxh3_64_hexdigest(encode(query))}": query for query in settings.watch}
        self._debouncers: dict[str, Debouncer] = {}

    def look(self, is_mine: Callable[[str], bool]) -> list[tuple[str, str, Recommendation]]:
        """The news in this worker's domains: the watch's name, the new leader, and what to publish."""
        news = []
        for name, query in self._queries.items():
            domain = fold(query.context.domain)
            if not is_mine(domain):
                self._debouncers.pop(name, None)
                continue
            if name not in self._debouncers:
                self._debouncers[name] = Debouncer(self._cold.recall(name))
            thought = self._adviser.deliberate(query)
            if self._debouncers[name].is_news(thought.choice):
                options, apprentice = thought.choice.options, self._settings.domain(domain).apprentice
                share_out(options, [1.0] * len(options), max_exploration=0)
                reply = recommend(query, f"{name}-{times.now()}", thought, apprentice=apprentice)
                news.append((name, options[0].action.type, replace(reply, standing=True)))
        return news

    def published(self, name: str, leader: str) -> None:
        self._cold.remember(name, mark_of(leader))
        self._debouncers[name].announced = leader
