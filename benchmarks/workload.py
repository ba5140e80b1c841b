"""The events that every contender gets, and stored histories of the same shape."""

import json
import random
import uuid
from datetime import UTC, datetime

from confluent_kafka import Producer
from msgspec.json import decode

from tests.support.waiting import until

BOTH = "actions", "outcomes"

_DESCRIPTION = "Cut the weekly meetings of the team by forty percent"
_MARCH, _LATER = 1_772_528_400, "2026-03-31T09:00:00Z"
_ROWS_AT_ONCE = 1_000_000


class Workload:
    """Random ids. Outcomes trail their actions by a tenth of the stream on average, in another order."""

    work = "by id"

    def __init__(self, episodes, seed):
        dice = random.Random(seed)
        ids = [str(uuid.UUID(int=dice.getrandbits(128))) for _ in range(episodes)]
        self.actions = [(id, json.dumps(_action(id, dice)).encode()) for id in ids]
        late = sorted((number + dice.expovariate(10 / episodes), id) for number, id in enumerate(ids))
        self.outcomes = [(id, json.dumps(_outcome(id, dice)).encode()) for _, id in late]

    def __len__(self):
        return len(self.actions)

    def send(self, installation, names=BOTH, *, well_keyed=True, as_of=False):
        """Returns the number of events. An as-of join needs them keyed by subject, and stamped with their times."""
        producer = make_producer(installation, well_keyed=well_keyed)
        for name in names:
            topic = installation.topic(name.removeprefix("new_"))
            for id, event in getattr(self, name):
                key, time = _subject_and_time(event) if as_of else (id, 0)
                producer.produce(topic, event, key, timestamp=time)
        assert producer.flush(300) == 0
        return sum(len(getattr(self, name)) for name in names)

    def check(self, bodies):
        """Every episode is there, and holds its action and all of its outcome."""
        actions, outcomes = dict(self.actions), self._outcomes()
        missing = set(actions)
        for episode in map(decode, filter(None, bodies)):
            if (id := episode["id"]) in actions and _holds(episode, decode(actions[id]) | {"outcome": outcomes[id]}):
                missing.discard(id)
        assert not missing, f"{len(missing)} episodes are missing or wrong"

    def _outcomes(self):
        return {id: decode(event) for id, event in self.outcomes}


class Life(Workload):
    """The outcomes come in random order, among half as many new actions."""

    def __init__(self, episodes, seed):
        super().__init__(episodes, seed)
        random.Random(seed).shuffle(self.outcomes)
        self.new_actions = Workload(episodes // 2, f"{seed} later").actions


class LifeInParts(Life):
    """Each action earns a click and an order."""

    work = "in parts"

    def __init__(self, episodes, seed):
        super().__init__(episodes, seed)
        parts = [
            {"part": "click", "reward": 0.5, "observedAt": _LATER},
            {"part": "order", "reward": 40, "observedAt": _LATER},
        ]
        self.outcomes = [
            (id, json.dumps({"episodeId": id} | part).encode()) for id, _ in self.actions for part in parts
        ]
        random.Random(seed).shuffle(self.outcomes)

    def _outcomes(self):
        return {id: {"reward": 40.5} for id, _ in self.actions}


class LifeBySubject(Life):
    """A subject has four actions, and each action earns one order before the next."""

    work = "by subject"

    def __init__(self, episodes, seed):
        super().__init__(episodes, seed)
        dice, self.outcomes, self._rewards = random.Random(seed), [], {}
        subjects = [f"customer-{dice.getrandbits(40)}" for _ in range(episodes // 4)]
        for start, actions in (0, self.actions), (episodes, self.new_actions):
            for at, (id, event) in enumerate(actions):
                about = {"subject": subjects[(start + at) % len(subjects)]}
                actions[at] = id, json.dumps(decode(event) | about | {"timestamp": _time(start + at)}).encode()
                if not start:
                    order = about | {
                        "id": f"order-{id}",
                        "domain": "workplace",
                        "reward": at,
                        "observedAt": _time(at + 60),
                    }
                    self.outcomes.append((order["id"], json.dumps(order).encode()))
                    self._rewards[id] = {"reward": at}
        dice.shuffle(self.outcomes)

    def _outcomes(self):
        return self._rewards


def _time(second):
    return datetime.fromtimestamp(_MARCH + second, UTC).isoformat().replace("+00:00", "Z")


def _subject_and_time(event):
    fields = decode(event)
    return fields["subject"], round(
        1000 * datetime.fromisoformat(fields.get("timestamp") or fields["observedAt"]).timestamp()
    )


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
                xxh3(if(kind = 'action', action, outcome) AS body), toInt64(number), toInt64(number), body, xxh3('')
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
