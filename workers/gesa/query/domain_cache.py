"""The indexes and models of the domains that have been asked about, within a memory budget."""

import logging
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from functools import partial

from gesa.admin.overlap import OverlapGuard
from gesa.installation import Installation
from gesa.join.rows import EpisodeRow
from gesa.meaning.embedder import Embedder
from gesa.meaning.meanings import Meanings
from gesa.meaning.store import write_vectors
from gesa.messages.events import fold
from gesa.messages.queries import RecommendQuery
from gesa.messages.times import to_micros
from gesa.policies.annealing import AnnealingPolicy
from gesa.policies.catalogue import make_policy
from gesa.policies.protocol import Choice
from gesa.query.embedding import Backlog
from gesa.query.loading import STRETCH_ROWS, Load, Loaders
from gesa.retrieval.index import BLOCK_ROWS, DomainIndex
from gesa.retrieval.store import DomainStore, list_domains, read_domains
from gesa.settings import Settings

log = logging.getLogger(__name__)

_ENOUGH = STRETCH_ROWS // 4  # complete episodes, for a large domain's first answers
_MANY_BLOCKS = 24
_RETRY_SECONDS = 5
_MOST_SCOPES_LISTED = 1000
_DOMAIN_OVERHEAD = 16_000  # bytes of small objects
_AWAITED, _AWAITED_ALONE = 128, 1000  # texts that a query waits for: in a worker, and in an embedded store

_LEARNING = "tau_days", "weights", "policy", "cooling", "window", "reward_weights", "retrieved"

DomainKey = tuple[str, str]  # scope and domain


class DomainCache:
    """A domain is loaded on first use and kept current by `apply`, which must hear of every row stored since."""

    def __init__(
        self,
        stores: Installation,
        settings: Settings,
        embedder: Embedder | None = None,
        background: Executor | None = None,
        block_rows: int = BLOCK_ROWS,
        loaders: Loaders | None = None,
    ) -> None:
        self._loaders = loaders
        self._loads: dict[DomainKey, Load] = {}
        self.nbytes = 0
        self._cold = stores.cold
        self._meanings = Meanings(embedder or Embedder(settings.embedding_model), stores.cold.clickhouse)
        self.backlog = Backlog(self._meanings, partial(write_vectors, stores, OverlapGuard(stores).run))
        self._settings = settings
        self._background = background
        self._block_rows = block_rows
        self._policies: OrderedDict[DomainKey, AnnealingPolicy] = OrderedDict()  # least recently used first
        self._sizes: dict[DomainKey, int] = {}
        self._behind: set[DomainKey] = set()
        self._domains: dict[str, set[str]] = {}

    @property
    def is_empty(self) -> bool:
        return not (self._policies or self._domains)

    def __len__(self) -> int:
        return len(self._policies)

    def index(self, scope: str, domain: str) -> DomainIndex:
        """Whole, however long that takes."""
        while not (index := self._open((scope, domain)).index).is_whole:
            self._advance((scope, domain), None)
        return index

    def index_so_far(self, key: DomainKey, is_enough: Callable[[DomainIndex], bool]) -> DomainIndex | None:
        """Once it is whole or has enough. None if that is left to the loaders, which say when to ask again."""
        while True:
            policy = self._open(key)
            if key in self._loads and self._loaders:
                self._advance(key, self._loaders.remaining if self._loads[key].is_large else self._loaders.awaited)
            if policy.index.is_whole or (policy.index.blocks and is_enough(policy.index)):
                return policy.index
            if self._loaders:
                if key in self._loads and (failure := self._loads[key].failure):
                    raise failure.with_traceback(None)
                return None
            self._advance(key, None)

    def choose(self, query: RecommendQuery) -> Choice:
        """By the whole domain."""
        self.index(query.scope, fold(query.context.domain))
        return self._choose(query)

    def choose_soon(self, query: RecommendQuery, *, needs_all: bool = False) -> Choice | None:
        """None if it must wait for the loaders. With those, a large domain answers from its latest episodes."""
        key, as_of = (query.scope, fold(query.context.domain)), to_micros(query.as_of) if query.as_of else None

        def is_enough(index: DomainIndex) -> bool:
            return bool(self._loaders) and self._loads[key].is_large and index.count_complete(as_of) >= _ENOUGH

        if self.index_so_far(key, (lambda _: False) if needs_all else is_enough) is None:
            return None
        return self._choose(query) if not self._loaders or self._policies[key].prepare(self._loaders.awaited) else None

    def indexes(self, scope: str) -> Iterator[tuple[str, DomainIndex]]:
        """Of every domain in the scope, whole. The small ones that are not loaded are read together."""
        domains = self._domains_of(scope)
        unloaded = {domain for domain in domains if (scope, domain) not in self._policies}
        yield from ((domain, self.index(scope, domain)) for domain in domains if domain not in unloaded)
        for key, rows in read_domains(self._cold, scope, unloaded) if unloaded else ():
            if rows is not None and key not in self._policies:
                self._open(key)
                self._loads[key].complete(rows)
                self._note_progress(key)
            yield key[1], self.index(*key)

    def _domains_of(self, scope: str) -> list[str]:
        if scope not in self._domains:
            if len(self._domains) == _MOST_SCOPES_LISTED:
                self._domains.clear()
            self._domains[scope] = {domain for _, domain in list_domains(self._cold, scope)}
        return sorted(self._domains[scope])

    def apply(self, rows: Iterable[EpisodeRow]) -> None:
        by_domain = defaultdict(list)
        for row in rows:
            by_domain[row.scope, row.domain].append(row)
        for key, changes in by_domain.items():
            if key[0] in self._domains:
                self._domains[key[0]].add(key[1])
            if load := self._loads.get(key):
                load.note(changes)
            if policy := self._policies.get(key):
                policy.learn(changes)
                self._behind.add(key)
                self._measure(key)

    def tend(self) -> None:
        """Have the embeddings and models that are made in the background catch up, so that no query waits for one."""
        rested = time.monotonic() - _RETRY_SECONDS  # a load that failed at its start is begun again only by a query
        for key, load in list(self._loads.items()):
            is_resting = (
                key in self._loads
                and load.failure
                and not (self._policies[key].index.blocks and load.failed_at < rested)
            )
            if self._loaders and key in self._loads and not is_resting:
                self._advance(key, self._loaders.remaining if load.is_large else self._loaders.awaited)
        for key in list(self._behind):
            if not ((policy := self._policies.get(key)) and self.backlog.tend(policy) | policy.tend()):
                self._behind.discard(key)
        self.backlog.save()

    def clear(self, in_scope: Callable[[str], bool] = lambda scope: True) -> None:
        for key in [key for key in self._policies if in_scope(key[0])]:
            self._forget(key)
        self.backlog.clear(in_scope)
        self._domains = {scope: names for scope, names in self._domains.items() if not in_scope(scope)}

    def configure(self, settings: Settings) -> None:
        """A domain is loaded again if it is to learn differently."""
        before, self._settings = self._settings, settings
        for key in list(self._policies):
            if any(
                getattr(before.domain(key[1]), name) != getattr(settings.domain(key[1]), name) for name in _LEARNING
            ):
                self._forget(key)

    def _choose(self, query: RecommendQuery) -> Choice:
        key = query.scope, fold(query.context.domain)
        choice = self._policies[key].choose(query)
        self._measure(key)
        return choice

    def _open(self, key: DomainKey) -> AnnealingPolicy:
        if policy := self._policies.get(key):
            self._policies.move_to_end(key)
            policy.index.refresh()
            return self._embedded(key, policy, 0 if self._background else _AWAITED_ALONE)
        settings, store = self._settings.domain(key[1]), DomainStore(self._cold, *key)
        index = DomainIndex(
            store.pages, settings.reward_weights, self._meanings, partial(self._measure, key), self._block_rows
        )
        policy = self._policies[key] = make_policy(settings, index, store, self._background)
        self._sizes[key], self._loads[key] = 0, Load(policy, store)
        return policy

    def _advance(self, key: DomainKey, threads: Executor | None) -> None:
        """A read that fails is begun again by the next call."""
        self._loads[key].advance(threads)
        self._note_progress(key)

    def _note_progress(self, key: DomainKey) -> None:
        if key in self._loads and (policy := self._policies[key]).index.is_whole:
            del self._loads[key]
            self._behind.add(key)
            self._embedded(key, policy, _AWAITED if self._background else _AWAITED_ALONE)
            if len(policy.index.blocks) > _MANY_BLOCKS:
                log.info("the query worker has loaded a domain of %d episodes", policy.index.count_complete(None))

    def _embedded(self, key: DomainKey, policy: AnnealingPolicy, awaited: int) -> AnnealingPolicy:
        self.backlog.embed_now(policy, awaited)
        if self.backlog.tend(policy):
            self._behind.add(key)
        return policy

    def _measure(self, key: DomainKey) -> None:
        if not (policy := self._policies.get(key)):
            return
        change = _DOMAIN_OVERHEAD + policy.nbytes - self._sizes[key]
        self._sizes[key] += change
        self.nbytes += change
        while change > 0 and self.nbytes > self._settings.index_memory_mb * 1e6:
            # One that is being loaded, or asked, keeps at least its summaries.
            for coldest, policy in self._policies.items():
                if policy.index.drop_oldest():
                    break
                if coldest != key and not (coldest in self._loads and self._loaders):
                    self._forget(coldest)
                    break
            else:
                return

    def _forget(self, key: DomainKey) -> None:
        self._policies.pop(key, None)
        self._loads.pop(key, None)
        self.nbytes -= self._sizes.pop(key, 0)
