"""A pending episode's row carries its action to the query side."""

import json
from types import SimpleNamespace

from msgspec.structs import replace

from gesa.decoding.records import LocalRecord
from gesa.join.episodes import episode_of
from gesa.join.joiner import Joined
from gesa.join.rows import IMPLIED_TIME, EpisodeRow
from gesa.kafka.topics import TopicInfo, Topics
from gesa.kafka.wire import pack_joined, read_notices
from gesa.retrieval.store import DomainStore, read_domains
from tests.support.events import action, at, outcome
from tests.support.internals import session_of


def rows_of(store):
    store.flush()
    return {row.id: row for page in DomainStore(session_of(store).store.cold, "", "ops").pages() for row in page}


def test_it_has_the_bytes_as_given_and_the_defaults_of_the_complete_episode(store):
    given = json.dumps(action("a", domain=" Ops", timestamp=None, driftBefore=-3), indent=2).encode()
    store.record_json("action", [LocalRecord(0, 1_700_000_000_123, given)])
    store.record_action(action("timed"))
    store.record_action(action("moved"))
    store.record_action(action("moved", domain="other", revision=2))
    before = rows_of(store)
    assert (before["a"].action, before["a"].body) == (given, b"")
    assert (before["a"].implied, before["timed"].implied, episode_of(before["moved"])) == (IMPLIED_TIME, 0, None)
    cold = session_of(store).store.cold
    assert DomainStore(cold, "", "ops").few() == dict(read_domains(cold, ""))["", "ops"] == list(before.values())

    store.record_outcome(outcome("a"))
    after = rows_of(store)["a"]
    assert (after.action, episode_of(after)) == (b"", store.get("a").episode)
    assert episode_of(before["a"]) == replace(episode_of(after), outcome=None, outcome_revision=None)


def test_one_that_loses_its_outcome_has_its_action_again(store):
    store.record_action(action("early", subject="ann"))
    store.record_outcome({"id": "o", "domain": "ops", "subject": "ann", "reward": 1, "observedAt": at(2)})
    assert rows_of(store)["early"].body
    store.record_action(action("late", subject="ann", timestamp=at(1)))
    row = rows_of(store)["early"]
    assert (row.is_withdrawn, episode_of(row).subject, episode_of(row).outcome) == (True, "ann", None)


def test_a_page_that_large_actions_cut_short_is_not_taken_for_the_last(store, monkeypatch):
    page = "max_result_bytes = 800000, result_overflow_mode = 'break', max_block_size = 4"
    monkeypatch.setattr("gesa.retrieval.store.PAGE", page)
    monkeypatch.setattr("gesa.retrieval.store.RESULT_BYTES", 800_000)
    for number in range(30):
        store.record_action(action(str(number), sessionId="x" * 100_000))
    assert len(rows_of(store)) == 30
    assert DomainStore(session_of(store).store.cold, "", "ops").few() is None


def test_notices_fit_the_producers_batches_and_one_too_large_for_the_topic_goes_without_its_action():
    names, sizes = Topics("gesa"), [500] * 20 + [5000, 20_000, 500]
    topics = dict.fromkeys(names.all(), TopicInfo(1, 10_000))
    rows = [EpisodeRow("", "ops", 0, str(n), 1, "pending", action=b"x" * size) for n, size in enumerate(sizes)]
    outbox = pack_joined(Joined(notices=rows), SimpleNamespace(names=names, topics=topics, batch_bytes=3000))
    records = [value for _, value, _, _ in outbox[names.index, 0]]
    assert [row for each in records for row in read_notices(each)] == [
        replace(row, action=b"") if row.id == "21" else row for row in rows
    ]
    assert [len(read_notices(each)) for each in records if len(each) > 3000] == [1]
    assert len(rows[21].action) == 20_000


def test_a_join_worker_announces_more_actions_than_one_batch_holds(installation):
    sent = [action(str(number), sessionId="x" * 200_000) for number in range(12)]
    installation.send("actions", *sent)
    installation.start("join")
    installation.settle()
    notices = [row for record in installation.records("index") for row in read_notices(record.value())]
    assert {row.id: json.loads(row.action) for row in notices} == {each["id"]: each for each in sent}
