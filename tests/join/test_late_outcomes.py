import json
import random

import numpy as np
import pytest
from prometheus_client import REGISTRY

from gesa.admin.eraser import Eraser
from gesa.decoding.records import Input, LocalRecord
from gesa.installation import connect_installation
from gesa.join.joiner import Joiner
from gesa.join.lone_actions import LoneActions
from gesa.join.owned_store import OwnedStore
from gesa.messages.erasures import Target
from gesa.messages.rejects import NO_PARTITION
from gesa.settings import load_settings
from tests.support.events import action, outcome

SOURCES = "memory", "redis", "clickhouse"


@pytest.fixture
def start(installation):
    """Gives a new worker's join, as a function from events to the episodes and what answered the lookups."""
    settings = load_settings(installation.env)
    stores = connect_installation(settings, 8)

    def counts():
        return np.array([REGISTRY.get_sample_value("gesa_lookups_total", {"source": each}) or 0 for each in SOURCES])

    def start():
        joiner = Joiner(settings, OwnedStore(stores.cold.clickhouse, 8, lambda: range(8), 1e6, stores.hot), *stores[1:])

        def join(*events):
            records = [
                ("action" if "id" in each else "outcome", LocalRecord(0, 5, json.dumps(each).encode()))
                for each in events
            ]
            before, pieces = (
                counts(),
                joiner.process([Input(kind, "t", NO_PARTITION, [each]) for kind, each in records]),
            )
            episodes = [json.loads(row.body) for piece in pieces for row in piece.episodes]
            return episodes, {name: count for name, count in zip(SOURCES, counts() - before, strict=True) if count}

        return join

    start.stores = stores
    return start


def test_after_a_restart_an_outcome_finds_its_action_in_redis_or_else_the_same_in_clickhouse(start, installation):
    ids = ["a", "b", "c"]
    start()(
        *(action(id, scope="acme", revision=2, timestamp=None) for id in ids[:2]), action("c", scope=7, revision="2")
    )
    join = start()
    [warm], answered = join(outcome("a", scope="acme"))
    assert (answered, warm["timestamp"]) == ({"redis": 1}, "1970-01-01T00:00:00.005000Z")
    assert len(installation.redis.keys(f"{installation.prefix}:*")) == 3

    installation.redis.delete(*installation.redis.keys(f"{installation.prefix}:*"))
    [cold, untidy], answered = join(outcome("b", scope="acme"), outcome("c", scope=7))
    assert json.dumps(cold).replace('"b"', '"a"') == json.dumps(warm)
    assert (answered, untidy["scope"], untidy["actionRevision"]) == ({"clickhouse": 2}, "7", 2)


def test_a_copy_that_is_stale_is_never_believed(start, installation):
    def revive():
        installation.redis.mset(copies)

    join = start()
    join(*map(action, ["corrected", "erased", "overlapped", "rolled back"]))
    copies = {key: installation.redis.get(key) for key in installation.redis.keys(f"{installation.prefix}:*")}
    join(action("corrected", "wait", revision=2))
    start()(action("overlapped", "wait", revision=2))
    revive()
    assert [each["action"]["type"] for each in join(outcome("corrected"), outcome("overlapped"))[0]] == ["wait"] * 2

    revive()
    Eraser(start.stores).forget(Target("episode", ("erased",), None), lambda: None, lambda scopes: None)
    assert installation.redis.exists(*copies) == 3
    revive()
    assert join(outcome("erased"))[0] == start()(outcome("erased"))[0] == []

    installation.clickhouse.command("ALTER TABLE events DELETE WHERE id = 'rolled back' SETTINGS mutations_sync = 2")
    start()(action("rolled back", "wait"))
    revive()
    assert [each["action"]["type"] for each in start()(outcome("rolled back"))[0]] == ["wait"]


def test_the_table_may_lack_a_slot_but_is_never_wrong():
    dice, table, model = random.Random(0), LoneActions(4096), {}
    for step in range(1, 200):
        new = {dice.getrandbits(50): step * 100 + at for at in range(dice.randrange(60))}
        gone = dice.sample(sorted(model), len(model) // 4)
        table.add(np.array(list(new), np.uint64), np.array(list(new.values()), np.int64))
        table.remove(np.array(gone, np.uint64))
        model = {slot: sequence for slot, sequence in (model | new).items() if slot not in gone}
        found = table.get(np.array([*model, *gone], np.uint64)).tolist()
        assert all(each in (0, right) for each, right in zip(found, [*model.values(), *[0] * len(gone)], strict=True))
    assert np.count_nonzero(found) > 0.8 * len(model)
