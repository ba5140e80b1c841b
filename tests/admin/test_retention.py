from datetime import UTC, datetime, timedelta

from tests.support.erasure import files_that_hold, tables_that_hold
from tests.support.events import action, outcome
from tests.support.turns import turn


def ago(days):
    return (datetime.now(UTC) - timedelta(days)).isoformat()


def test_what_is_too_old_is_erased_and_stays_so_whatever_the_setting_becomes(open_store, tmp_path):
    def send():
        for name, days in ("old", 31), ("new", 29):
            word = "SECRET" if name == "old" else "plain"
            store.record_action(action(name, word, timestamp=ago(days), subject=word))
            store.record_outcome(outcome(name, notes=word))
            store.record_outcome(
                {"id": name, "domain": "ops", "subject": f"{word}2", "reward": 1, "observedAt": ago(days)}
            )
            store.record_turn(turn("1", text=word, conversation=name, timestamp=ago(days)))
        store.record_action(action("archived", domain="archive"))

    store = open_store(embedding_model="/no/such/model")
    send()
    assert (store.status().complete, len(store.retrieve("ops").matches)) == (2, 2)
    store.config.set("domains.archive.retention", "forever")
    store.config.set("retention", "30d")
    assert [match.episode.id for match in store.retrieve("ops").matches] == ["new"]
    assert [(each.kind, each.episodes, each.conversations, each.outcomes) for each in store.erasures()] == [
        ("retention", 2, 1, 1)
    ]

    store.record_action(action("too late", "SECRET", timestamp=ago(40)))
    store.flush()
    store.config.unset("retention")
    store.record_outcome(outcome("too late", notes="SECRET"))
    send()
    status = store.status()
    assert (status.complete, status.unattributed, status.orphans, store.get("archived").status) == (1, 1, 0, "pending")
    assert (tables_that_hold("SECRET", store.clickhouse()), files_that_hold("SECRET", tmp_path)) == (set(), [])


def test_a_conversation_that_goes_on_loses_only_its_old_episodes(open_store):
    store = open_store(embedding_model="/no/such/model")
    for id, days in ("1", 50), ("2", 1):
        store.record_turn(turn(id, text=f"Task {id}", timestamp=ago(days), relation="new_task"))
    assert store.status().pending >= 1
    store.config.set("retention", "30d")
    store.record_turn(turn("3", text="Task 3", timestamp=ago(0), relation="new_task"))
    assert [(each.episodes, each.conversations) for each in store.erasures()] == [(1, 0)]
    assert "3" in {event.turn_id for event in store.lifecycle()}
