"""The indexes and models of the domains that have been asked about, within a memory budget."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from functools import partial

from gesa.join.rows import EpisodeRow
from gesa.join.store import JoinStore
from gesa.policies.learned.policy import Learner
from gesa.retrieval.index import BLOCK_ROWS, DomainIndex
from gesa.settings import Settings

_MOST_SCOPES_LISTED = 1000
_DOMAIN_OVERHEAD = 16_000  # bytes of small objects

DomainKey = tuple[str, str]  # scope and domain


class DomainCache:
    """A domain is loaded on first use and kept current by `apply`, which must hear of every row stored since."""

    def __init__(
        self, cold: JoinStore, settings: Settings, background: Executor | None = None, block_rows: int = BLOCK_ROWS
    ) -> None:
        self.nbytes = 0
        self._cold = cold
        self._settings = settings
        self._background = background
        self._block_rows = block_rows
        self._learners: OrderedDict[DomainKey, Learner] = OrderedDict()  # least recently used first
        self._sizes: dict[DomainKey, int] = {}
        self._behind: set[DomainKey] = set()
        self._domains: dict[str, set[str]] = {}

    @property
    def is_empty(self) -> bool:
        return not (self._learners or self._domains)

    def __len__(self) -> int:
        return len(self._learners)

    def index(self, scope: str, domain: str) -> DomainIndex:
        return self._open((scope, domain)).index

    @contextmanager
    def learner(self, scope: str, domain: str) -> Iterator[Learner]:
        yield self._open((scope, domain))
        self._measure((scope, domain))

    def domains(self, scope: str) -> list[str]:
        if scope not in self._domains:
            if len(self._domains) == _MOST_SCOPES_LISTED:
                self._domains.clear()
            self._domains[scope] = {domain for _, domain in self._cold.domains(scope)}
        return sorted(self._domains[scope])

    def apply(self, rows: Iterable[EpisodeRow]) -> None:
        by_domain = defaultdict(list)
        for row in rows:
            by_domain[row.scope, row.domain].append(row)
        for key, changes in by_domain.items():
            if key[0] in self._domains:
                self._domains[key[0]].add(key[1])
            if learner := self._learners.get(key):
                learner.apply(learner.index.apply(changes))
                self._behind.add(key)
                self._measure(key)

    def tend(self) -> None:
        """Have the models that are fitted in the background catch up, so that no query finds one far behind."""
        for key in list(self._behind):
            learner = self._learners.get(key)
            if learner and learner.is_behind and learner.fits_in_background:
                learner.index.refresh()
                learner.catch_up()
            else:
                self._behind.discard(key)

    def clear(self, in_scope: Callable[[str], bool] = lambda scope: True) -> None:
        for key in [key for key in self._learners if in_scope(key[0])]:
            self._forget(key)
        self._domains = {scope: names for scope, names in self._domains.items() if not in_scope(scope)}

    def _open(self, key: DomainKey) -> Learner:
        if learner := self._learners.get(key):
            self._learners.move_to_end(key)
            learner.index.refresh()
            return learner
        index = DomainIndex(partial(self._cold.episode_rows, *key), partial(self._measure, key), self._block_rows)
        learner = Learner(key, self._settings.domain(key[1]), index, self._cold, self._background)
        self._learners[key], self._sizes[key] = learner, 0
        try:
            index.load()
        except BaseException:
            self._forget(key)
            raise
        return learner

    def _measure(self, key: DomainKey) -> None:
        if not (learner := self._learners.get(key)):
            return
        change = _DOMAIN_OVERHEAD + learner.index.nbytes + learner.nbytes - self._sizes[key]
        self._sizes[key] += change
        self.nbytes += change
        while change > 0 and self.nbytes > self._settings.index_memory_mb * 1e6:
            coldest, learner = next(iter(self._learners.items()))
            if not learner.index.drop_oldest():
                if len(self._learners) == 1:
                    return
                self._forget(coldest)

    def _forget(self, key: DomainKey) -> None:
        self._learners.pop(key, None)
        self.nbytes -= self._sizes.pop(key, 0)
