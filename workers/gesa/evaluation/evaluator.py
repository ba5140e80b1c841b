"""Evaluates the stored domains."""

from collections.abc import Iterator, Sequence
from itertools import chain

from gesa.errors import Refused
from gesa.evaluation.replay import policy_named
from gesa.evaluation.report import LATEST, Advance, Log
from gesa.join.store import JoinStore
from gesa.meaning.embedder import Embedder
from gesa.meaning.meanings import Meanings
from gesa.messages.evaluations import Evaluation
from gesa.messages.events import fold
from gesa.messages.queries import Selection
from gesa.messages.times import to_micros
from gesa.retrieval.store import DomainStore, list_domains
from gesa.settings import Settings


def evaluate(
    cold: JoinStore,
    settings: Settings,
    selection: Selection,
    policies: Sequence[str],
    advance: Advance,
) -> Iterator[Evaluation]:
    """One evaluation for each scope and domain; None selects all."""
    meanings = Meanings(Embedder(settings.embedding_model), cold.clickhouse, capacity=LATEST)
    for name in policies:
        policy_named(name, settings.defaults, meanings)  # a wrong name is refused even where there is nothing to judge
    since, until = (to_micros(moment) if moment else None for moment in (selection.since, selection.until))
    if since is not None and until is not None and since >= until:
        raise Refused("invalid", f"since is {selection.since}; expected a time before until, {selection.until}")
    domain, stored = selection.domain, list_domains(cold, selection.scope)
    wanted = [key for key in stored if domain is None or key[1] == fold(domain)]
    if domain is not None and not wanted:
        known = ", ".join(sorted({name for _, name in stored})[:20]) or "none yet"
        raise Refused("invalid", f"there is no episode in the domain {domain!r}; the domains are: {known}")
    for key in wanted:
        pages = DomainStore(cold, *key).pages(None, None if until is None else (until, ""))
        log = Log(chain.from_iterable(pages), settings.domain(key[1]), meanings, since)
        yield log.evaluate(*key, policies, advance)
