"""Faults that the stories found in replays."""

import json

import pytest

from gesa.decoding.records import LocalRecord
from tests.support.events import action, exported, outcome
from tests.support.turns import NO_MODEL, say, turn


@pytest.mark.parametrize("reopens", [False, True])
def test_an_outcome_that_was_asked_for_its_scope_stays_refused_until_it_is_sent_anew(open_store, reopens):
    store, record = open_store(), LocalRecord(0, 5, json.dumps(outcome("1")).encode())
    for _ in range(2):
        store.record_action(action("1", scope="acme"))
        store.record_json("outcome", [record])
        store.record_action(action("1"))
        store = open_store() if reopens else store
        assert exported(store) == []
    assert {reject.message.partition(";")[0] for reject in store.rejects()} == {"scope is missing"}
    store.record_outcome(outcome("1"))
    assert [episode.get("scope", "") for episode in exported(store)] == [""]


def test_unique_ids_lets_it_join_after_all(store):
    store.record_action(action("1", scope="acme"))
    store.record_outcome(outcome("1"))
    assert exported(store) == []
    store.config.set("unique_ids", True)
    store.record_outcome(outcome("1"))
    assert [episode["scope"] for episode in exported(store)] == ["acme"]


def test_turns_that_are_read_again_bring_no_expired_episode_back(open_store):
    store = open_store(embedding_model=NO_MODEL)
    old = turn("1", text="reset the password"), turn("2", "assistant")
    say(store, *old, turn("3", text="another thing", minute=None, relation="new_task"))
    assert len(store.replay("reset the password").replays) == 1
    store.config.set("retention", "30d")
    assert not store.replay("reset the password").replays
    store.config.unset("retention")
    say(store, *old, turn("3", text="another thing", minute=None, relation="new_task"))
    assert not store.replay("reset the password").replays
