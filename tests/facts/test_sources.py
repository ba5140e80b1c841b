"""Tables and streams as sources of facts, without a server."""

import json

import pytest

from gesa.decoding.decode import read_fact
from gesa.decoding.records import LocalRecord
from gesa.features.timeline import Timeline
from gesa.features.values import Want, need_of, remember
from gesa.join.facts.filing import file_facts
from gesa.join.facts.rows import IncomingFact, rows_of, subject_hash
from gesa.messages.events import Context
from gesa.settings import load_settings
from gesa.sources.checking import make_translator

START, DAY = 1_750_000_000_000, 86_400_000
FIELDS = {"name": "'row'", "subject": "customer", "values.plan": "plan"}
FEATURES = {"plan": {"fact": "row", "take": "last", "value": "plan"}, "rows": {"fact": "row", "take": "count"}}


class Topic:
    """Each record is a key, a value and its day."""

    def __init__(self, *records, fields=None, **source):
        source = {"topic": "t", "kind": "fact", "fields": FIELDS | (fields or {})} | source
        self.settings = load_settings({}, sources=[source], domains={"d": {"features": FEATURES}})
        translator, batch, self.refusals = make_translator(self.settings), [], []
        for offset, (key, value, day) in enumerate(records):
            key = key if isinstance(key, bytes | None) else json.dumps(key).encode()
            record = LocalRecord(offset, START + day * DAY, value and json.dumps(value).encode(), key)
            for _, mapped in translator.translate(translator.mappings[source["topic"]], 0, record):
                if mapped.refusal:
                    self.refusals.append(str(mapped.refusal))
                else:
                    rows = rows_of(read_fact(mapped.json), mapped.json, record.timestamp * 1000)
                    batch.append(IncomingFact(*rows, None))
        filed = file_facts(batch[::-1], (), lambda keys: {})
        self.entries, self.refusals = filed.entries, self.refusals + filed.refused

    def on(self, *days, subject="ann"):
        timelines = {Want("", "", subject): Timeline(e for e in self.entries if e.subject == subject_hash(subject))}
        needs = (need_of(self.settings, "", Context("d"), subject, (START + day * DAY) * 1000, "") for day in days)
        return [(found.get("plan"), found["rows"]) for need in needs for found in [remember(need, timelines).features]]


def change(op, day, id=1, before=None, **row):
    """The connector reads every change on day 50."""
    after = None if op == "d" else {"id": id, "customer": "ann", "made": START} | row
    return {"id": id}, {"op": op, "before": before, "after": after, "source": {"ts_ms": START + day * DAY}}, 50


@pytest.mark.parametrize(
    "fields", [{}, {"id": "id"}, {"timestamp": "made"}, {"id": "join('-', ['x', to_string(source.ts_ms)])"}]
)
def test_a_debezium_row_counts_once_as_it_was_at_the_time_until_it_is_deleted(fields):
    gone = change("d", 6, before={"id": 1, "customer": "", "made": 0})
    topic = Topic(change("c", 0, plan="basic"), change("u", 3, plan="pro"), gone, ({"id": 1}, None, 50), fields=fields)
    assert topic.on(-1, 2, 3, 5, 6) == [(None, 0), ("basic", 1), ("pro", 1), ("pro", 1), (None, 0)]
    assert topic.refusals == []


def test_a_row_passes_to_another_subject_and_leaves_where_it_no_longer_meets_the_condition():
    changes = change("c", 0, plan="a"), change("u", 2, plan="b", customer="bob"), change("u", 4, plan="off")
    topic = Topic(*changes, change("c", 0, id=2, plan="off"), fields={"timestamp": "made"}, where="plan != 'off'")
    assert topic.on(1, 2, 4) == [("a", 1), (None, 0), (None, 0)]
    assert topic.on(1, 2, 4, subject="bob") == [(None, 0), ("b", 1), (None, 0)]


def test_a_row_counts_from_when_it_meets_the_condition_and_until_it_loses_its_subject():
    changes = change("c", 0, plan="off"), change("u", 3, plan="a"), change("u", 5, plan="a", customer=None)
    topic = Topic(*changes, fields={"timestamp": "made"}, where="plan != 'off'")
    assert (topic.on(2, 3, 5), topic.refusals) == ([(None, 0), ("a", 1), (None, 0)], [])


def test_a_row_is_told_by_its_whole_key_and_its_topic():
    lines = [({"id": 1, "line": line}, *change("c", 0, plan="a")[1:]) for line in (1, 2)]
    one, other = Topic(*lines, fields={"id": "id"}), Topic(lines[0], topic="other")
    one.entries += other.entries
    assert one.on(0) == [("a", 3)]


def test_a_condition_on_op_takes_only_those_changes():
    topic = Topic(change("c", 0, plan="a"), change("u", 2, plan="b"), change("d", 3), where="op == 'c'")
    assert topic.on(9) == [("a", 1)]


def test_a_flattened_delete_ends_its_row():
    row = {"customer": "ann", "plan": "pro", "__deleted": "false"}
    topic = Topic(({"id": 1}, row, 0), ({"id": 1}, row, 1), ({"id": 1}, {"id": 1, "__deleted": "true"}, 2))
    assert topic.on(1, 2) == [("pro", 1), (None, 0)]


@pytest.mark.parametrize(
    "source", [{"table": True}, {"fields": {"id": "_key"}}, {"table": True, "fields": {"id": "plan"}}]
)
def test_a_compacted_topic_s_null_record_deletes_its_row_until_it_is_made_again(source):
    rows = [{"customer": "ann", "plan": plan} for plan in "abc"]
    topic = Topic((b"k", rows[0], 0), (b"k", rows[1], 0), (b"k", None, 2), (b"k", rows[2], 4), **source)
    assert topic.on(0, 2, 4) == [("b", 1), (None, 0), ("c", 1)]


def test_a_table_that_was_loaded_at_once_goes_by_its_own_times():
    rows = [
        (b"k", {"customer": "ann", "plan": plan, "at": START + day * DAY}, 50) for plan, day in (("a", 0), ("b", 3))
    ]
    assert Topic(*rows, table=True, fields={"timestamp": "at"}).on(2, 3) == [("a", 1), ("b", 1)]


def test_in_a_stream_each_record_counts_and_a_null_one_ends_its_subject_s():
    records = [(b"ann", {"plan": plan}, 0) for plan in "abcdefgh"] + [(b"ann", None, 2), (b"ann", {"plan": "z"}, 3)]
    assert Topic(*records, fields={"subject": "_key"}).on(1, 2, 3) == [("h", 8), (None, 0), ("z", 1)]
    assert Topic(*records, fields={"subject": "_key"}, table=False).on(2) == [("h", 8)]


@pytest.mark.parametrize(
    ("record", "source", "cause"),
    [
        ((b"k", None, 0), {}, "the topic is not compacted"),
        ((None, change("u", 0)[1], 0), {}, "the record has no key"),
        (change("t", 0), {}, "truncated"),
        (change("d", 0, before={"id": 1}), {"fields": {"scope": "tenant"}}, "it would belong to no tenant"),
        (change("c", 0, items=[1]), {"each": "items"}, "leave `each` out"),
        (change("u", 0, plan="__debezium_unavailable_value"), {}, "REPLICA IDENTITY FULL"),
    ],
)
def test_a_change_that_cannot_be_followed_is_a_reject(record, source, cause):
    [refusal] = Topic(record, **source).refusals
    assert cause in refusal
