"""The indexes and models of the domains that have been asked about, within a memory budget."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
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
from gesa.policies.annealing import AnnealingPolicy
from gesa.policies.catalogue import make_policy
from gesa.policies.protocol import Choice
from gesa.query.embedding import Backlog
from gesa.retrieval.index import BLOCK_ROWS, DomainIndex
from gesa.retrieval.store import DomainStore, list_domains
from gesa.settings import Settings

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
    ) -> None:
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
        return self._open((scope, domain)).index

    def choose(self, query: RecommendQuery) -> Choice:
        key = query.scope, fold(query.context.domain)
        choice = self._open(key).choose(query)
        self._measure(key)
        return choice

    def domains(self, scope: str) -> list[str]:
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
            if policy := self._policies.get(key):
                policy.learn(changes)
                self._behind.add(key)
                self._measure(key)

    def tend(self) -> None:
        """Have the embeddings and models that are made in the background catch up, so that no query waits for one."""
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

    def _open(self, key: DomainKey) -> AnnealingPolicy:
        if policy := self._policies.get(key):
            self._policies.move_to_end(key)
            policy.index.refresh()
            return self._embedded(key, policy, 0 if self._background else _AWAITED_ALONE)
        settings, store = self._settings.domain(key[1]), DomainStore(self._cold, *key)
        index = DomainIndex(
            store.pages, settings.reward_weights, self._meanings, partial(self._measure, key), self._block_rows
        )
        policy = make_policy(settings, index, store, self._background)
        self._policies[key], self._sizes[key] = policy, 0
        try:
            index.load()
        except BaseException:
            self._forget(key)
            raise
        return self._embedded(key, policy, _AWAITED if self._background else _AWAITED_ALONE)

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
            coldest, policy = next(iter(self._policies.items()))
            if not policy.index.drop_oldest():
                if len(self._policies) == 1:
                    return
                self._forget(coldest)

    def _forget(self, key: DomainKey) -> None:
        self._policies.pop(key, None)
        self.nbytes -= self._sizes.pop(key, 0)
