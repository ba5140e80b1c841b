"""Which rejects and old rows an erasure reaches."""

import json

import pytest

from gesa.decoding.records import LocalRecord
from gesa.messages import times
from tests.support.events import action, outcome
from tests.support.turns import NO_MODEL, control, say, turn

WITHOUT_A_SCOPE = [
    ("outcome", outcome("1", reward="much", extra={"scope": "acme"})),
    ("outcome", {"id": "o", "subject": "ann", "reward": 1}),
    ("turn", control("end", close="slam")),
]


@pytest.fixture
def store(open_store):
    return open_store(embedding_model=NO_MODEL)


def refuse(store, *events):
    for offset, (kind, event) in enumerate(events):
        record = LocalRecord(offset, times.now() // 1000, json.dumps(event).encode())
        assert store.record_json(kind, [record]).rejects


def fill(store, scope):
    store.record_action(action("1", scope=scope, subject="ann"))
    say(store, turn("1", scope=scope, minute=None))


def test_a_reject_without_a_scope_is_the_empty_scope_s(store):
    fill(store, "acme")
    refuse(store, *WITHOUT_A_SCOPE, ("outcome", outcome("1")), ("turn", control("2", close="finalize")))
    assert store.forget(subject="ann", scope="acme").rejects == 0
    assert store.forget(scope="acme").rejects == 0
    assert store.forget(episode="1", scope="").rejects == 2
    assert store.forget(conversation="c").rejects == 2
    assert store.forget(subject="ann").rejects == 1


def test_with_unique_ids_it_goes_with_the_episode_or_conversation_that_it_names(store):
    store.config.set("unique_ids", True)
    fill(store, "acme")
    refuse(store, WITHOUT_A_SCOPE[0], WITHOUT_A_SCOPE[2], ("turn", turn("2", "nobody")))
    assert store.forget(scope="acme").rejects == 2
    assert ["nobody" in each.original for each in store.rejects()] == [True]


def test_a_refused_turn_goes_with_its_conversation_and_with_its_domain(store):
    for scope in "acme", "globex":
        say(store, turn("1", scope=scope, minute=None, domain="ops"))
        refuse(store, ("turn", turn("2", "nobody", scope=scope)))
        refuse(store, ("turn", turn("2", "nobody", conversation="other", scope=scope, domain="Ops")))
    assert store.forget(domain="ops", scope="acme").rejects == 2
    assert [each.scope for each in store.rejects()] == ["globex"] * 2


def test_a_subject_is_found_under_extra_where_an_upgrade_puts_it(store):
    store.record_action(action("old", extra={"subject": "ann"}))
    store.record_action(action("old", extra={"subject": "ann"}, scope="acme"))
    store.record_action(action("new", extra={"subject": "ann"}, subject="bob"))
    assert store.forget(subject="ann").episodes == 1
    assert (store.get("old").status, store.status().pending) == ("unknown", 2)
