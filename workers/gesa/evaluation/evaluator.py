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
from gesa.retrieval.store import DomainStore, list_domains, read_domains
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
        # A wrong name is refused even where there is nothing to judge.
        policy_named(name, settings.domain(fold(selection.domain or "")), meanings)
    since, until = (to_micros(moment) if moment else None for moment in (selection.since, selection.until))
    if since is not None and until is not None and since >= until:
        raise Refused("invalid", f"since is {selection.since}; expected a time before until, {selection.until}")
    names = None if selection.domain is None else [fold(selection.domain)]
    if names and names[0] not in (stored := sorted({name for _, name in list_domains(cold, selection.scope)})):
        known = ", ".join(stored[:20]) or "none yet"
        raise Refused("invalid", f"there is no episode in the domain {selection.domain!r}; the domains are: {known}")
    for key, few in read_domains(cold, selection.scope, names):
        if few is None:
            rows = chain.from_iterable(DomainStore(cold, *key).pages(None, None if until is None else (until, "")))
        else:
            rows = chain(row for row in few if until is None or row.timestamp < until)
        yield Log(rows, settings.domain(key[1]), meanings, since).evaluate(*key, policies, advance)
