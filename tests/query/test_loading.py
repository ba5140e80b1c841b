"""A domain is read newest first, on other threads, and its answers are exact or say that they are not."""

import json
import random
import threading

import pytest

from gesa.decoding.records import LocalRecord
from gesa.meaning.embedder import Embedder
from gesa.query.loading import Loaders
from gesa.query.service import Asked, QueryService
from gesa.retrieval.store import DomainStore
from tests.support.events import action, at, record
from tests.support.internals import session_of
from tests.support.waiting import until


@pytest.fixture
def stocked(store, monkeypatch):
    """Ten years of one domain and an hour of another, which count as large, in many blocks."""
    dice, events = random.Random(0), []
    for number in range(4000):
        domain, days = ("years", -number) if number % 2 else ("hour", -number / 100_000)
        context = {"dimension": dice.choice("abc"), "driftScore": dice.choice([None, 1500, dice.uniform(-60, 60)])}
        fields = {"timestamp": at(days), "temperature": dice.choice([None, dice.uniform(0, 100)])}
        fields |= {
            "baseWeight": dice.choice([1, 1, 0.99]),
            "outcome": {"success": dice.random() < 0.5, "observedAt": at(days)},
        }
        events.append(
            LocalRecord(0, 0, json.dumps(action(str(number), dice.choice("xy"), domain, context, **fields)).encode())
        )
    store.record_json("action", events)
    store.flush()
    session_of(store).view.queries.cache._block_rows = 20
    for name, value in {"loading.STRETCH_ROWS": 300, "loading._LARGE": 1500, "domain_cache._ENOUGH": 100}.items():
        monkeypatch.setattr(f"gesa.query.{name}", value)
    return store


def test_a_search_reads_and_scores_only_what_could_win_and_is_still_exact(stocked, monkeypatch):
    def answers():
        dice, found = random.Random(1), []
        for domain in ["years", "hour"] * 30:
            context = {
                "domain": domain,
                "dimension": dice.choice([None, "a", "z"]),
                "driftScore": dice.choice([None, 1499, 7.3, -30]),
            }
            more = {"temperature": dice.choice([None, 40.2]), "polarity": dice.choice([None, "failure"])}
            found.append([each.episode.id for each in stocked.retrieve(context, as_of=at(1), limit=5, **more).matches])
        return found

    quick, cache = answers(), session_of(stocked).view.queries.cache
    assert cache._policies["", "years"].index.count_complete(None) < 700
    assert any("sketch" in vars(block) for block in cache.index("", "hour").blocks)
    record(stocked, "older than what was read", domain="years", timestamp=at(-3000))
    stocked.flush()
    assert cache.index("", "years").count_complete(None) == 2001
    monkeypatch.setattr("gesa.retrieval.search._READ_BY_AGE", 0)
    assert answers() == quick


def test_a_query_waits_only_for_its_own_domain_and_nothing_that_came_meanwhile_is_missed(stocked, monkeypatch):
    def ask(domain):
        query = {"kind": "recommend", "context": {"domain": domain}}
        [result] = service.answer_or_defer([Asked(json.dumps(query).encode(), "")])
        return isinstance(result, list) and result[0].reply

    def held_up(store, *span):
        pages = list(read(store, *span))
        reading.set()
        assert allowed.acquire(timeout=60)
        return pages

    reading, allowed, read = threading.Event(), threading.Semaphore(0), DomainStore.pages
    monkeypatch.setattr(DomainStore, "pages", held_up)
    loaders, stores = Loaders(lambda: None), stocked.admin().installation()
    service = QueryService(stocked.settings, stores, Embedder("/none"), loaders.awaited, loaders=loaders)
    monkeypatch.setattr(session_of(stocked).view.queries, "apply", service.apply)
    assert not ask("years") and reading.wait(60)
    assert until(lambda: ask("small")).cold_start

    record(stocked, "meanwhile", domain="years")
    stocked.flush()
    assert not ask("years")
    allowed.release()
    early = until(lambda: ask("years"))
    assert ["still being loaded" in each for each in early.warnings] == [True]
    allowed.release(100)
    until(lambda: service.cache.tend() or not ask("years").warnings)
    assert service.cache.index("", "years").count_complete(None) == 2001
