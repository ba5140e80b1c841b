"""Where a control event goes that names no scope."""

import json

import pytest

from gesa.conversations.stitcher import Stitcher
from gesa.decoding.records import LocalRecord, local_input
from gesa.meaning.embedder import Embedder
from tests.support.erasure import SECRET, tables_that_hold
from tests.support.events import exported
from tests.support.internals import session_of
from tests.support.turns import NO_MODEL, control, say, turn

FEEDBACK = control("end", close="finalize", outcome={"success": True, "notes": SECRET})


@pytest.fixture
def store(open_store):
    return open_store(embedding_model=NO_MODEL)


def chat(scope):
    return turn("1", minute=None, scope=scope), turn("2", "assistant", minute=None, scope=scope)


def rated(store):
    return [each.get("scope", "") for each in exported(store)]


def refusals(store):
    return [(each.reason, each.message.partition(";")[0], each.scope) for each in store.rejects()]


@pytest.mark.parametrize("is_erased", [False, True])
def test_it_never_reaches_a_named_scope_and_asks_for_the_scope(store, is_erased):
    say(store, *chat("acme"))
    if is_erased:
        store.forget(scope="acme")
    say(store, FEEDBACK)
    assert (rated(store), refusals(store)) == ([], [("conflict", "scope is missing", None)])
    assert "episode.finalized" not in {each.type for each in store.lifecycle()}
    assert tables_that_hold(SECRET, store.clickhouse()) == {"rejects"}

    say(store, FEEDBACK | {"scope": "acme"})
    assert rated(store) == ([] if is_erased else ["acme"])


def test_one_that_was_refused_stays_so_in_a_replay(store):
    events = *chat("acme"), FEEDBACK, *chat("")
    say(store, *events, *events)
    assert (rated(store), refusals(store)) == ([], [("conflict", "scope is missing", None)] * 2)


def test_one_that_names_the_empty_scope_is_not_asked_for_it(store):
    say(store, *chat("acme"), FEEDBACK | {"scope": ""})
    assert refusals(store) == [("invalid", 'conversationId is "c"', None)]


@pytest.mark.parametrize("erased_first", [False, True])
def test_the_empty_scope_gets_its_own_whatever_another_does(store, erased_first):
    say(store, *chat("acme"), FEEDBACK | {"scope": "acme"})
    if erased_first:
        store.forget(scope="acme")
    say(store, *chat(""))
    store.forget(scope="acme")
    say(store, FEEDBACK)
    assert (rated(store), refusals(store)) == ([""], [])


def test_with_unique_ids_it_finds_the_only_conversation_even_after_a_refusal(store):
    say(store, *chat("acme"), FEEDBACK)
    assert rated(store) == []
    store.config.set("unique_ids", True)
    say(store, FEEDBACK)
    assert rated(store) == ["acme"]


@pytest.mark.parametrize("is_erased", [False, True])
def test_what_a_named_scope_got_under_unique_ids_is_replayed_there(store, is_erased):
    store.config.set("unique_ids", True)
    say(store, *chat("acme"), FEEDBACK)
    assert rated(store) == ["acme"]
    store.config.unset("unique_ids")
    if is_erased:
        store.forget(scope="acme")
    say(store, *chat(""), FEEDBACK)
    assert (rated(store), refusals(store)) == ([] if is_erased else ["acme"], [])

    say(store, control("end", close="finalize", outcome={"success": False}))
    assert (rated(store)[0], refusals(store)) == ("", [])


@pytest.mark.parametrize("scope", ["", "acme"])
def test_what_is_sent_on_names_its_scope(store, scope):
    events = [*chat(scope), FEEDBACK | {"scope": scope or None}]
    records = [LocalRecord(offset, 0, json.dumps(event).encode()) for offset, event in enumerate(events)]
    stitcher = Stitcher(store.settings, session_of(store).store.stores, Embedder(NO_MODEL))
    [stitched] = stitcher.process([local_input("turn", records, "gesa")])
    assert [json.loads(body)["scope"] for _, body in stitched.actions + stitched.outcomes] == [scope, scope]
