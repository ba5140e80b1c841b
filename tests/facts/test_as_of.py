"""Features against brute force, for events that come in any order, between the questions."""

import random

import pytest

from gesa.features.timeline import Timeline
from gesa.join.facts.rows import ALWAYS, BOUNDS, CLEARS, COUNTS, Entry
from tests.facts import brute_force
from tests.facts.brute_force import DAY

START = 1_750_000_000
SCOPES, SUBJECTS = ["", "acme"], ["ann", "bob", "cy"]
DEFINITIONS = {
    f"{name}_{take}_{within}": {"fact": name, "take": take}
    | ({"value": "n"} if take in ("last", "sum") else {})
    | ({"within": within * DAY} if within else {})
    for name in ("ticket", "account")
    for take in ("last", "count", "sum", "days_since")
    for within in (0, 5)
} | {
    f"own_{take}_{within}": {"actions": ["a*", "c"], "take": take} | ({"within": within * DAY} if within else {})
    for take in ("last", "count", "days_since")
    for within in (0, 5)
}


def events_of(dice):
    """Tickets are corrected. Accounts are a table's rows, whose timestamp may be that of the row or of the change."""
    events = []
    for scope in SCOPES:
        for id in range(70):
            for revision in dice.sample(range(1, 5), dice.choice([1, 1, 2, 3])):
                about = {"id": str(id), "scope": scope, "revision": revision, "timestamp": day(dice)}
                fact = about | {"name": "ticket", "subject": dice.choices(SUBJECTS, [6, 1, 1])[0]}
                ending = dice.choices([{}, {"deleted": True}, {"clears": True}], [40, 4, 1])[0]
                events.append(("fact", fact | {"values": {"n": dice.randrange(99)}} | ending))
                action = {"context": {"domain": dice.choice("dde")}, "action": {"type": dice.choice(["a1", "a2", "b"])}}
                events += [("action", about | action | {"subject": dice.choice([*SUBJECTS, None])})] * (id < 30)
        for id in range(12):
            changes, is_dated = sorted(day(dice) for _ in range(dice.randrange(1, 8))), dice.random() < 0.5
            for revision, changed in enumerate(changes, 1):
                fact = {"id": str(id), "scope": scope, "name": "account", "revision": revision, "changedAt": changed}
                fact |= {"timestamp": changed if is_dated else changes[0]}
                state = {"subject": dice.choice(SUBJECTS), "values": {"n": dice.randrange(99)}}
                events.append(("fact", fact | ({"deleted": True} if dice.random() < 0.2 else state)))
    events += dice.sample(events, 40)
    return dice.sample(events, len(events))


def day(dice):
    return START + DAY * dice.randrange(20)


@pytest.mark.parametrize("seed", range(2))
def test_features_are_those_of_brute_force(open_store, seed):
    dice, sent = random.Random(seed), {"fact": [], "action": []}
    store = open_store(domains={"d": {"features": DEFINITIONS}})

    def check():
        scope, subject, time = dice.choice(SCOPES), dice.choice(SUBJECTS), day(dice) + dice.choice([-1, 0, 0, 1])
        reply = store.recommend("d", ["x"], scope=scope, subject=subject, as_of=time)
        expected = brute_force.features(DEFINITIONS, sent["fact"], sent["action"], scope, "d", subject, time)
        assert dict(reply.event.context.features) == expected

    for number, (kind, event) in enumerate(events_of(dice), 1):
        getattr(store, f"record_{kind}")(event)
        sent[kind].append(event)
        if number % 3 == 0:
            check()
        if number % 50 == 0:
            store.flush()
        if number % 300 == 0:
            store = open_store(domains={"d": {"features": DEFINITIONS}})
    store = open_store(domains={"d": {"features": DEFINITIONS}})
    for _ in range(60):
        check()
    assert store.status().rejects == 0


def test_whatever_the_times_one_revision_holds_at_most_and_the_order_does_not_show():
    def held(entries):
        timeline = Timeline(entries[: (read := dice.randrange(len(entries) + 1))])
        timeline.add(entries[read:])
        series = timeline.series["n"]
        return [[series.entries[at].revision for at in series.held(time, ALWAYS)] for time in range(12)]

    dice = random.Random(0)
    for _ in range(300):
        entries = []
        for revision in range(1, dice.randrange(2, 9)):
            time, role = dice.randrange(10), dice.choices([COUNTS, BOUNDS, CLEARS], [6, 3, 1])[0]
            changed = dice.choice([ALWAYS, time, time + 1, 10])
            entries.append(Entry(0, 0, "n", "id", revision, time, changed, role, b"{}"))
        in_order = held(entries)
        assert max(map(len, in_order)) <= 1
        assert in_order[-1] == [entries[-1].revision] * (entries[-1].role == COUNTS)
        assert held(dice.sample(entries * 2, 2 * len(entries))) == in_order


def test_a_clearing_that_is_deleted_clears_nothing(open_store):
    store = open_store(domains={"d": {"features": {"tickets": {"fact": "ticket", "take": "count"}}}})
    fact, counts = {"name": "ticket", "subject": "ann"}, []
    clearing = fact | {"id": "c", "timestamp": START + DAY, "clears": True}
    for event in fact | {"id": "t", "timestamp": START}, clearing, clearing | {"revision": 2, "deleted": True}:
        store.record_fact(event)
        counts.append(store.recommend("d", ["x"], subject="ann", dry_run=True).features["tickets"])
    assert counts == [1, 0, 1]
