"""The query `retrieve`."""

import math
from collections.abc import Sequence

from more_itertools import chunked

from gesa.errors import Refused
from gesa.installation import Installation
from gesa.messages import times
from gesa.messages.base import encode
from gesa.messages.events import fold
from gesa.messages.queries import RetrieveQuery
from gesa.messages.replies import Match, RetrieveReply
from gesa.query.domain_cache import DomainCache
from gesa.query.plan import Plan
from gesa.retrieval.index import DomainIndex
from gesa.retrieval.reader import Fetched
from gesa.retrieval.scoring import Scorer
from gesa.retrieval.search import Hit, search
from gesa.retrieval.texts import check_vector
from gesa.settings import Settings

_BODIES_AT_ONCE = 200


def find_similar(query: RetrieveQuery, cache: DomainCache, settings: Settings) -> list[Hit]:
    """The best hits, in the query's domain or across its scope."""
    own, now = fold(query.context.domain), times.now()
    others = [domain for domain in cache.domains(query.scope) if domain != own] if query.cross_domain else []
    weights = settings.domain(own).weights
    check_vector(query.context, cache.index(query.scope, own))

    def prepare(domain: str) -> tuple[DomainIndex, Scorer]:
        index, tau = cache.index(query.scope, domain), settings.domain(domain).tau_days
        return index, Scorer(query, now, weights, same_domain=domain == own, tau_days=tau, index=index)

    return search(map(prepare, [own, *others]), query.limit)


def plan_retrieve(
    hits: Sequence[Hit], query_id: str, warnings: Sequence[str], stores: Installation, max_bytes: float
) -> Plan[RetrieveReply]:
    """A long list is fetched in parts, so that a reply that is too large is given up early."""

    def render(fetched: Fetched) -> RetrieveReply:
        matches: list[Match] = []
        for number, some in enumerate(chunked(hits, _BODIES_AT_ONCE)):
            if number and len(encode(matches)) > max_bytes:
                raise Refused("too_large", f"the reply would have over {max_bytes:,} bytes; ask for a lower limit")
            fetched = Fetched(stores, [hit.citation for hit in some]) if number else fetched
            for hit in some:
                if episode := fetched.episode(hit.citation):
                    weight = math.exp(hit.log_weight)
                    matches.append(Match(episode, hit.similarity, weight, hit.similarity * weight))
        return RetrieveReply(query_id, "retrieve", tuple(matches), tuple(warnings))

    return Plan(render, [hit.citation for hit in hits[:_BODIES_AT_ONCE]])
