import json
import random
from collections import deque

import pytest

import gesa
from gesa.decoding.records import Input, LocalRecord
from gesa.join.joiner import Joiner
from gesa.join.lookup import read_episodes
from gesa.join.ownership import scope_key
from gesa.join.store import JoinStore
from gesa.join.subjects.store import SubjectStore
from gesa.messages.base import encode
from gesa.messages.rejects import NO_PARTITION
from gesa.stores.hot import MemoryStore
from tests.support.erasure import files_that_hold, tables_that_hold
from tests.support.events import action, at, exported
from tests.support.subjects import credited, events_of, parts_of


def order(id="order", days=2, reward=40, **fields):
    return {"id": id, "domain": "ops", "subject": "ann", "reward": reward, "observedAt": at(days)} | fields


def shown(id, days=0, **fields):
    return action(id, timestamp=at(days), **{"subject": "ann"} | fields)


def send(store, *events):
    for event in events:
        (store.record_action if "action" in event else store.record_outcome)(event)


def rewards(store):
    return {episode.id: episode.outcome.reward for episode in store.export()}


@pytest.mark.parametrize("seed", range(3))
def test_any_order_with_repeats_and_revisions_credits_as_brute_force_does(store, seed):
    dice = random.Random(seed)
    events = [each for scope in range(25) for each in events_of(dice, f"s{scope}")]
    sent = events + dice.sample(events, len(events) // 3)
    dice.shuffle(sent)
    for _, event in sent:
        send(store, event)
        if (luck := dice.random()) < 0.01:
            store.flush() if luck < 0.005 else store.retrieve("x", scope=event["scope"])

    expected, status = credited(events), store.status()
    assert (status.unattributed, status.rejects, status.orphans) == (len(expected.pop(None)), 0, 0)
    assert parts_of(exported(store)) == expected
    for scope in "s0", "s1", "s2":
        matches = store.retrieve("x", scope=scope, cross_domain=True, limit=99).matches
        assert parts_of(match.episode.to_dict() for match in matches) == {
            k: v for k, v in expected.items() if k[0] == scope
        }
    before = exported(store)
    send(store, *(event for _, event in sent))
    assert exported(store) == before


def test_a_better_match_takes_the_credit_and_the_loser_is_pending_again_until_its_deadline(open_store):
    store = open_store()
    send(store, order())
    assert store.status().unattributed == 1
    send(store, shown("early"))
    assert [match.episode.id for match in store.retrieve("ops").matches] == ["early"]
    send(store, shown("late", 1), order(days=30, reward=0, revision=2))
    assert (store.get("early").status, rewards(store), store.status().unattributed) == ("pending", {"late": 0}, 0)
    assert [match.episode.id for match in store.retrieve("ops").matches] == ["late"]

    lost = store.get("early").episode.outcome_revision
    store.config.set("outcome_deadline", "1d")
    assumed = store.get("early").episode
    assert (assumed.outcome.assumed, assumed.outcome_revision > lost) == (True, True)
    send(store, shown("late", 5, revision=2))
    assert [(each.id, each.outcome.assumed) for each in store.export()] == [("early", False), ("late", True)]
    assert store.get("early").episode.outcome_revision > assumed.outcome_revision


def test_a_changed_window_is_applied_to_what_is_stored(store):
    send(store, shown("a"), order(days=10), order("soon", 1, 2))
    for window, reward, unattributed in (None, 2, 1), ("14d", 42, 0), ("1h", None, 2):
        if window:
            store.config.set("domains.ops.attribution_window", window)
        assert (rewards(store).get("a"), store.status().unattributed) == (reward, unattributed)


def test_a_deadline_that_changes_the_window_is_applied_to_what_is_stored(store):
    send(store, shown("a"), order(days=10), order("soon", 1, 2))
    for deadline, reward, windows in ("14d", 42, [7, 14]), ("1d", 2, [7]):
        store.config.set("domains.ops.outcome_deadline", deadline)
        assert rewards(store) == {"a": reward}
        assert [each.value / 86_400 for each in store.config.show() if "attribution_window" in each.key] == windows


def test_a_store_that_was_never_revised_takes_its_deadlines_window_and_keeps_it_when_opened_without(open_store):
    store = open_store()
    send(store, shown("a"), order(days=10), order("soon", 1, 2))
    assert rewards(store) == {"a": 2}
    assert rewards(open_store('[domains.ops]\noutcome_deadline = "14d"\n')) == {"a": 42}

    store = open_store()
    send(store, action("waits"))
    assert (rewards(store), store.get("waits").status) == ({"a": 42}, "pending")
    store.config.unset("domains.ops.outcome_deadline")
    assert rewards(store) == {"a": 2}


def test_it_is_read_in_the_ordinary_forms_and_refused_by_name(store):
    send(
        store, shown("a", subject=9), {"ID": 17, "DOMAIN": " Ops", "SUBJECT": 9.0, "REWARD": "4", "OBSERVED_AT": at(1)}
    )
    send(store, order(17, subject="9"), gesa.SubjectOutcome("b", "ops", "9", reward=1).to_dict())
    assert [(each.part, each.reward) for each in store.get("a").episode.outcome.parts] == [("17", 4)]
    assert [(each.reason, each.domain) for each in store.rejects()] == [("conflict", "ops")]
    for name in "id", "domain", "subject", "reward":
        with pytest.raises(gesa.Refused, match=name):
            store.record_outcome(order() | {name: None})


@pytest.mark.parametrize("fields", [{}, {"observedAt": None}, {"reward": None, "success": True, "revision": 7}])
def test_an_episode_with_one_part_is_stored_as_the_rule_for_many_gives_it(store, fields):
    named = {"episodeId": "b", "part": "click", "reward": 1, "observedAt": at(1), "metrics": {"cost": 2}} | fields
    shown_at = None if "observedAt" in fields else at(0)
    send(store, action("a", subject="ann", timestamp=shown_at), action("b"), order(**fields), named)
    store.flush()
    rows = store.clickhouse().rows("SELECT id, version, body FROM $db.episodes FINAL WHERE state = 'complete'")
    episodes = read_episodes(JoinStore(store.clickhouse()), 1, [(scope_key(""), id) for id in "ab"]).values()
    assert sorted(rows) == sorted((each.action.id, each.version, encode(each.episode())) for each in episodes)


def test_a_busy_subjects_past_is_not_read_again_for_each_outcome(store, monkeypatch):
    events = [json.dumps(shown(f"e{number}", number / 20_000)).encode() for number in range(20_000)]
    store.record_json("action", [LocalRecord(0, 0, event) for event in events])
    store.flush()
    read, original = [], SubjectStore.actions
    monkeypatch.setattr(SubjectStore, "actions", lambda *given: read.extend(rows := list(original(*given))) or rows)
    for number in 5, 19_000, 700:
        send(store, order(f"o{number}", number / 20_000, number))
        store.flush()
    assert (rewards(store), len(read)) == ({"e5": 5, "e700": 700, "e19000": 19_000}, 3)


@pytest.mark.parametrize("target", [{"subject": "SECRET"}, {"domain": "ops"}, {"episode": ["a", "b"]}])
def test_forget_takes_the_outcomes_too_and_a_replay_brings_nothing_back(store, tmp_path, target):
    secret = {"subject": "SECRET"}
    events = [shown("a", **secret), order(**secret), shown("b", 1, **secret), shown("c", domain="other")]
    events += [order(domain="other"), *[order("waits", 30, **secret)] * ("episode" not in target)]
    for event in events:
        send(store, event)
        store.flush()
    if "episode" not in target:
        with pytest.raises(gesa.Refused):
            send(store, order("bad", reward="much", **secret))
    store.forget(**target)
    send(store, *events)

    status = store.status()
    assert (rewards(store), status.pending, status.unattributed, status.rejects) == ({"c": 40}, 0, 0, 0)
    assert (tables_that_hold("SECRET", store.clickhouse()), files_that_hold("SECRET", tmp_path)) == (set(), [])
    assert store.clickhouse().rows("SELECT count() FROM $db.subject_actions FINAL") == [(1,)]


def test_a_worker_that_wakes_up_late_cannot_undo_its_successors_decisions(store):
    """It stands still just before it stores its decision, while the other goes through the input and beyond."""

    def run(cold, *events):
        inputs = [
            Input(
                "action" if "action" in each else "outcome",
                "t",
                NO_PARTITION,
                [LocalRecord(0, 0, json.dumps(each).encode())],
            )
            for each in events
        ]
        deque(Joiner(store.settings, cold, MemoryStore(0, 0), 1).process(inputs), 0)

    class Frozen(JoinStore):
        def add_events(self, events):
            if any(event.kind == "decision" for event in events):
                for each in meanwhile[:]:
                    run(awake, meanwhile.pop(0) and each)
            super().add_events(events)

    awake = JoinStore(store.clickhouse())
    run(awake, shown("a"))
    meanwhile = [order(), shown("b", 1)]
    run(Frozen(store.clickhouse()), order())
    assert rewards(store) == {"b": 40}

    meanwhile = [shown("c", 1.5, revision=2, subject="bob")]
    run(Frozen(store.clickhouse()), shown("c", 1.5))
    assert rewards(store) == {"b": 40}
