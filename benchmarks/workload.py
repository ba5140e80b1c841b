"""The events that every contender gets, and stored histories of the same shape."""

import json
import random
import uuid

from confluent_kafka import Producer
from msgspec.json import decode

from tests.support.waiting import until

BOTH = "actions", "outcomes"

_DESCRIPTION = "Cut the weekly meetings of the team by forty percent"
_ROWS_AT_ONCE = 1_000_000


class Workload:
    """Random ids. Outcomes trail their actions by a tenth of the stream on average, in another order."""

    def __init__(self, episodes, seed):
        dice = random.Random(seed)
        ids = [str(uuid.UUID(int=dice.getrandbits(128))) for _ in range(episodes)]
        self.actions = [(id, json.dumps(_action(id, dice)).encode()) for id in ids]
        late = sorted((number + dice.expovariate(10 / episodes), id) for number, id in enumerate(ids))
        self.outcomes = [(id, json.dumps(_outcome(id, dice)).encode()) for _, id in late]

    def __len__(self):
        return len(self.actions)

    def send(self, installation, names=BOTH, *, well_keyed=True):
        """Returns the number of events."""
        producer = make_producer(installation, well_keyed=well_keyed)
        for name in names:
            topic = installation.topic(name)
            for id, event in getattr(self, name):
                producer.produce(topic, event, id)
        assert producer.flush(300) == 0
        return len(names) * len(self)

    def check(self, bodies):
        """Every episode is there, and holds both of its halves."""
        actions, outcomes = dict(self.actions), dict(self.outcomes)
        missing = set(actions)
        for episode in map(decode, bodies):
            id = episode["id"]
            if id in actions:
                assert _holds(episode, decode(actions[id]) | {"outcome": decode(outcomes[id])}), episode
                missing.discard(id)
        assert not missing, f"{len(missing)} episodes are missing"


def make_producer(installation, *, well_keyed=True):
    options = {"queue.buffering.max.messages": 4_000_000, "linger.ms": 20, "enable.idempotence": True}
    return Producer(installation.kafka | options | ({"partitioner": "murmur2_random"} if well_keyed else {}))


def store_history(installation, episodes):
    """Write that many complete episodes straight into the tables, and let the engine merge them as it sees fit.

    The events that are stored already are spread among them, as if they had come over the years.
    """
    if not episodes:
        return
    installation.clickhouse.command("CREATE TABLE earlier AS events")
    installation.clickhouse.command("EXCHANGE TABLES earlier AND events")
    columns = "slot, id, kind, revision, digest, record_time, sequence, body, scope_key"
    inserts = -(-episodes // _ROWS_AT_ONCE)
    action = _template(_action("@id", random.Random(0)), "@id")
    outcome = _template(_outcome("@id", random.Random(0)), "@id")
    for start in range(0, episodes, _ROWS_AT_ONCE):
        source = f"""(SELECT number, toString(generateUUIDv4(number)) AS id, {action} AS action, {outcome} AS outcome
            FROM numbers({start}, {min(_ROWS_AT_ONCE, episodes - start)}))"""
        whole = "SETTINGS min_insert_block_size_rows = 0, min_insert_block_size_bytes = 2000000000"
        installation.clickhouse.command(
            f"""INSERT INTO events ({columns}) SELECT * FROM (
            SELECT {columns} FROM earlier WHERE slot % {inserts} = {start // _ROWS_AT_ONCE} UNION ALL
            SELECT bitShiftLeft(toUInt64(kafkaMurmurHash(id) % 8), 48) + bitShiftRight(xxh3(id), 16), id, kind, 1,
                xxh3(if(kind = 'action', action, outcome) AS body), toInt64(number), toInt64(number), body,
                if(kind = 'action', xxh3(''), 0)
            FROM {source} ARRAY JOIN ['action', 'outcome'] AS kind) {whole}"""
        )
        installation.clickhouse.command(
            f"""INSERT INTO episodes
                (domain, timestamp, id, action_revision, state, action_type, outcome_revision, body)
            SELECT 'workplace', number, id, 1, 'complete', 'act', 1, action || outcome FROM {source} {whole}"""
        )
    wait_for_merges(installation)


def wait_for_merges(installation):
    until(lambda: not installation.clickhouse.command("SELECT count() FROM system.merges"), 3600, "merges")


def _template(event, mark):
    """SQL for the event with the row's id, and with fresh random fractions, which do not compress."""
    text = json.dumps(json.loads(json.dumps(event), parse_float=lambda _: "@fraction"))
    sql = "'" + text.replace(mark, "' || id || '") + "'"
    for number in range(text.count("@fraction")):
        sql = sql.replace('"@fraction"', f"' || toString(randCanonical({number})) || '", 1)
    return sql


def _holds(found, sent):
    return found == sent or (isinstance(sent, dict) and all(_holds(found.get(name), sent[name]) for name in sent))


def _action(id, dice):
    return {
        "id": id,
        "timestamp": "2026-03-03T09:00:00Z",
        "context": {
            "domain": "workplace",
            "dimension": f"D{dice.randrange(6)}",
            "driftScore": dice.randrange(100),
            "driftSign": "positive",
            "fetchScore": 1260,
            "tags": ["team-a"],
            "features": {"teamSize": dice.randrange(30), "region": "emea", "load": dice.random()},
        },
        "action": {
            "type": f"act{dice.randrange(10)}",
            "description": _DESCRIPTION,
            "parameters": {"cut": dice.random()},
            "source": "manual",
            "confidence": 70,
        },
        "temperature": 80,
        "tags": ["q1"],
    }


def _outcome(id, dice):
    return {
        "episodeId": id,
        "success": dice.random() < 0.6,
        "driftAfter": dice.randrange(100),
        "observedAt": "2026-03-31T09:00:00Z",
    }
