"""The plain cases, which are picked out by masks, come to the same as they would through SharedId."""

import json
import random
import shutil
import time

import pytest

from gesa.client.transport import Event
from gesa.decoding.records import LocalRecord
from gesa.join import joiner
from gesa.join.plain import Plain, split_plain
from tests.support.events import action, outcome

NOW = int(time.time())
CONFIG = '[domains.due]\noutcome_deadline = "30d"\n[domains.brief]\nretention = "10d"\n'
# Sequences come from the clock, so only their order within an id can be compared.
TABLES = [
    "SELECT * EXCEPT (sequence, stored_at, record_time) FROM $db.events ORDER BY id, sequence",
    "SELECT * EXCEPT sequence FROM $db.episodes FINAL ORDER BY ALL",
    "SELECT owner, due, id, settled, scope_key FROM $db.deadlines FINAL ORDER BY ALL",
    "SELECT subject, timestamp, id FROM $db.subject_actions FINAL ORDER BY ALL",
]


def batches(seed):
    dice = random.Random(seed)

    def sometimes(**fields):
        return {name: value for name, value in fields.items() if dice.random() < 0.12}

    def event(kind, id):
        shared = sometimes(scope=dice.choice(["a", ""]), revision=dice.randint(1, 2), own="field")
        if kind == "outcome":
            return outcome(id, id[-1] < "5") | shared | sometimes(part="click", reward="2", observedAt=None)
        rest = sometimes(subject="ann", outcome={"success": True}, idPerDomain=True, timestamp=None, deadline=NOW + 9e5)
        domain, age = ["ops", "due", "brief"][int(id) % 3], 86_400 * (1 if int(id) % 2 else 20)
        return action(id, domain=domain, timestamp=NOW - age) | shared | rest

    events = [(kind, event(kind, str(id))) for id in range(150) for kind in dice.choices(["action", "outcome"], k=2)]
    events += dice.sample(events, 20)
    dice.shuffle(events)
    for start in range(0, len(events), 80):
        some = enumerate(events[start : start + 80], start)
        yield [(kind, LocalRecord(at, NOW * 1000 + at, json.dumps(each).encode())) for at, (kind, each) in some]


@pytest.mark.parametrize("seed", range(3))
def test_both_ways_store_and_refuse_the_same(open_store, tmp_path, monkeypatch, seed):
    def play(split):
        monkeypatch.setattr(joiner, "split_plain", split)
        with open_store(CONFIG, unique_ids=seed == 2) as store:
            receipts = [store.send([Event(*each) for each in batch]) for batch in batches(seed)]
            tables = [store.clickhouse().rows(sql) for sql in TABLES]
        shutil.rmtree(tmp_path / "data")
        return receipts, tables

    def noting(*arguments):
        splits.append(split_plain(*arguments))
        return splits[-1]

    splits = []
    assert play(noting) == play(lambda batch, stored, _: (Plain(), batch, stored))
    assert sum(len(plain.pending) for plain, *_ in splits) > 10 < sum(len(rest) for _, rest, _ in splits)
    assert seed == 2 or sum(len(plain.actions) for plain, *_ in splits) > 10
