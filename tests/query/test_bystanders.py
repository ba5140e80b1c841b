"""While one tenant's fit or load is held, another is answered, with a load and a fit of its own."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import gesa
from tests.query.held import holding, rig
from tests.support.bandit import START, TYPES, history, record_all
from tests.support.turns import control, say, turn
from tests.support.waiting import until

EPISODES = 64
RECOMMEND = {"kind": "recommend", "context": {"domain": "ops"}, "candidates": TYPES}
RETRIEVE = {"kind": "retrieve", "context": {"domain": "ops"}, "limit": 1000}
REPLAY = {"kind": "replay", "goal": "How do bees make honey?"}
TUNE = RECOMMEND | {"candidates": [{"type": "a", "tune": {"amount": {"min": 0, "max": 9}}}]}

# By scope: what was asked before, the step that is held, and the query that reaches it.
CASES = {
    "model": ([], "model", REPLAY),
    "first load": ([], "load", RETRIEVE),
    "first fit": ([RETRIEVE], "fit", RECOMMEND),
    "as of": ([RECOMMEND], "fit", RECOMMEND | {"asOf": START + 60 * 40}),
    "tuner": ([RECOMMEND], "tuner", TUNE),
    "across domains": ([RETRIEVE], "load", RETRIEVE | {"crossDomain": True}),
    "replay": ([], "goals", REPLAY),
    "embedding": ([REPLAY], "embed", REPLAY),
}
OVER_BUDGET = {"reload": ([RETRIEVE], "reload", RETRIEVE)}


def episodes(scope, count=EPISODES, start=0, domain="ops"):
    for number, event in enumerate(history(count, start=start)):
        event["context"]["domain"], event["action"]["parameters"] = domain, {"amount": number % 10}
        yield event | {"scope": scope, "id": f"{scope}/{domain}/{event['id']}"}


def stock(cases):
    for scope in cases:
        yield from episodes(scope)
        yield from episodes(scope, 5, domain="other")
        yield from episodes(f"beside {scope}")


def check(cases, folder, asker, bystander):
    with ThreadPoolExecutor(1) as thread:
        for scope, (before, step, query) in cases.items():
            for each in before:
                asker.ask(each | {"scope": scope})
            with holding(folder, step) as is_held:
                slow = thread.submit(asker.ask, query | {"scope": scope})
                until(is_held, what=scope)
                assert bystander.ask(RECOMMEND | {"scope": f"beside {scope}"}).episodic_support, scope
                assert not slow.done(), scope
            assert slow.result().error is None, scope


def start_worker(installation, events):
    installation.send("actions", *events)
    installation.start("join")
    installation.settle()
    return installation.start("query", module="tests.query.held")


@pytest.fixture
def rigged(tmp_path, monkeypatch):
    rig(tmp_path, monkeypatch.setattr)
    return tmp_path


@pytest.mark.parametrize(("cases", "config"), [(CASES, ""), (OVER_BUDGET, "index_memory_mb = 0.02\n")])
def test_on_a_worker(installation, embedder, cases, config):
    installation.configure(config)
    start_worker(installation, stock(cases))
    check(cases, installation.folder, installation.client(), installation.client())


@pytest.mark.parametrize(("cases", "config"), [(CASES, ""), (OVER_BUDGET, "index_memory_mb = 0.02\n")])
def test_embedded(open_store, rigged, embedder, cases, config):
    record_all(store := open_store(config), stock(cases))
    check(cases, rigged, store, store)


def test_one_tenant_s_waiting_queries_do_not_take_every_thread_of_a_server(store, rigged):
    async def ask():
        async with gesa.open_async(rigged / "data") as client:
            with holding(rigged, "fit") as is_held:
                slow = [asyncio.create_task(client.ask(RECOMMEND | {"scope": "a"})) for _ in range(100)]
                await asyncio.to_thread(until, is_held)
                assert (await client.ask(RECOMMEND | {"scope": "b"})).episodic_support
                assert not any(each.done() for each in slow)
            assert all(each.episodic_support for each in await asyncio.gather(*slow))

    record_all(store, [*episodes("a"), *episodes("b")])
    store.flush()
    asyncio.run(ask())


def test_a_domain_s_answers_keep_their_order_and_no_offset_passes_one_that_waits(installation):
    def answered():
        records = sorted(installation.records("recommendations"), key=lambda record: record.offset())
        return [json.loads(record.value())["queryId"] for record in records if b'"slow' in record.value()]

    start_worker(installation, [*episodes("a"), *episodes("b")])
    client, group = installation.client(), installation.consumer(f"{installation.prefix}.query")
    client.ask(RECOMMEND | {"scope": "a"})
    first = installation.ends("queries")[place := (installation.topic("queries"), 0)]
    queries = [RECOMMEND | {"scope": "a", "id": f"slow{number}"} for number in range(120)]
    queries[0]["asOf"] = START + 60 * 40
    with holding(installation.folder, "fit") as is_held:
        installation.send("queries", *queries[:60], partition=0)
        until(is_held)
        installation.send("queries", *queries[60:], RECOMMEND | {"scope": "b", "id": "beside"}, partition=0)
        until(lambda: "beside" in {each["queryId"] for each in installation.read("recommendations")})
        installation.send("queries", RECOMMEND | {"scope": "b"}, partition=1)
        until(
            lambda: installation.committed(group, ["queries"])[place[0], 1] == installation.ends("queries")[place[0], 1]
        )
        assert not answered() and installation.committed(group, ["queries"])[place] <= first
    until(lambda: installation.committed(group, ["queries"]) == installation.ends("queries"))
    assert answered() == [each["id"] for each in queries]


def test_a_tenant_with_many_domains_to_load_does_not_take_every_thread(installation, proxy):
    def hang(path, body):
        if b"greedy" in body:
            waiting.append(body)
            released.wait()
        return path, body

    waiting, released, proxy.rewrite = [], threading.Event(), hang
    installation.start("query", env={"GESA_CLICKHOUSE_URL": proxy.address})
    installation.send("queries", *(RETRIEVE | {"scope": "greedy", "context": {"domain": f"d{n}"}} for n in range(99)))
    try:
        until(lambda: len(waiting) > 1)
        assert installation.client().ask(RECOMMEND | {"scope": "modest"}).cold_start
        assert not installation.read("answers")
    finally:
        released.set()
    assert not any(each.get("error") for each in installation.read("answers", at_least=99))


def test_a_refit_in_the_background_delays_no_other_tenant_s(installation):
    def has_learned(scope, count):
        reply = client.ask(RECOMMEND | {"scope": scope})
        return sum(each.support for each in reply.alternatives_considered) > count

    start_worker(installation, [*episodes("a", 512), *episodes("b", 512)])
    client = installation.client()
    assert has_learned("a", 500) and has_learned("b", 500)
    with holding(installation.folder, "fit") as is_held:
        installation.send("actions", *episodes("a", 128, start=512))
        until(is_held)
        installation.send("actions", *episodes("b", 128, start=512))
        until(lambda: has_learned("b", 600))
        assert has_learned("a", 500)


@pytest.mark.parametrize("step", ["load", "fit"])
def test_what_is_stored_or_erased_during_a_fit_or_load_is_not_missed(store, rigged, step):
    def ids():
        return {each.episode.id for each in store.ask(RETRIEVE | {"scope": "a"}).matches}

    def during(change):
        with holding(rigged, step) as is_held:
            slow = thread.submit(store.ask, RECOMMEND | {"scope": "a"})
            until(is_held)
            change()
            guest.flush()
        assert slow.result().error is None

    record_all(store, episodes("a"))
    with ThreadPoolExecutor(1) as thread, gesa.open(rigged / "data") as guest:
        during(lambda: record_all(guest, episodes("a", 3, start=EPISODES)))
        assert len(ids()) == EPISODES + 3
        store.forget(episode="a/ops/e0", scope="a")
        during(lambda: guest.forget(scope="a"))
        assert store.ask(RECOMMEND | {"scope": "a"}).cold_start and not ids()


def test_a_conversation_that_closes_while_its_scope_is_loaded_is_not_missed(store, rigged):
    with ThreadPoolExecutor(1) as thread, gesa.open(rigged / "data") as guest:
        with holding(rigged, "goals") as is_held:
            slow = thread.submit(store.ask, REPLAY)
            until(is_held)
            say(guest, turn("1", text=REPLAY["goal"]), turn("2", "assistant"), control("3", close="finalize"))
            guest.flush()
        assert slow.result().error is None and len(store.ask(REPLAY).replays) == 1
