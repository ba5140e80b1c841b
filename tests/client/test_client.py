import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gesa
from tests.support.events import action, outcome, record
from tests.support.internals import session_of


def test_replies_are_read_only_at_every_depth(store):
    context = gesa.Context("ops", features={"size": np.int64(3), "gap": float("nan")})
    store.record_action(gesa.ActionEvent("a", context, gesa.Action("t", parameters={"deep": {"list": [1]}})))
    store.record_outcome(gesa.Outcome("a", success=True))
    episode = store.get("a").episode
    assert episode.context.features == {"size": 3}
    with pytest.raises(AttributeError):
        episode.action.type = "other"
    for held, key in (episode.context.features, "size"), (episode.action.parameters["deep"]["list"], 0):
        with pytest.raises(TypeError):
            held[key] = 2
    episode.to_dict()["action"]["parameters"]["deep"]["list"].append(2)
    assert episode.to_dict()["action"]["parameters"] == {"deep": {"list": [1]}}


@pytest.mark.parametrize(
    ("query", "code", "words"),
    [
        ({"kind": "guess"}, "invalid", "one of get, retrieve, recommend"),
        ({"kind": "get"}, "invalid", "episodeId is missing"),
        ({"kind": "retrieve", "context": {"domain": "d"}, "limit": 1001}, "invalid", "limit is 1001"),
        ({"kind": "retrieve", "context": {"domain": "d"}, "polarty": "success"}, "invalid", "expected polarity"),
        ({"kind": "recommend", "context": {"domain": "d"}, "candidates": ["a"] * 1001}, "too_large", "candidates"),
        ({"kind": "get", "episodeId": "a", "replyTo": "gesa.actions"}, "invalid", "gesa.answers."),
    ],
)
def test_a_bad_query_gets_an_error_reply(store, query, code, words):
    reply = store.ask(query | {"id": 7})
    assert (reply.query_id, reply.kind, reply.error.code) == ("7", query["kind"], code)
    assert words in reply.error.message


def test_the_short_forms_raise(store):
    with pytest.raises(gesa.QueryError, match="limit is 0"):
        store.retrieve("ops", limit=0)


def test_a_crash_between_two_inserts_is_mended_at_the_next_start(open_store):
    script = f"""
import os, gesa
from gesa.join.store import JoinStore
JoinStore.add_episodes = lambda *_: os._exit(9)
with gesa.open("data") as store:
    store.record_action({action("a")})
    store.record_outcome({outcome("a")})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    assert [episode.id for episode in open_store().export()] == ["a"]


def test_a_store_of_a_newer_release_is_refused(open_store):
    store = open_store()
    record(store, "a")
    session_of(store).store.cold.clickhouse.command(
        "INSERT INTO $db.migrations (version, name) VALUES (9999, 'future')"
    )
    with pytest.raises(gesa.StoreError, match="format 9999"):
        open_store()


def test_importing_loads_neither_faust_nor_chdb():
    script = "import sys, gesa.client.kafka.admin; print(sorted({'faust', 'chdb'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).stdout == b"[]\n"
    assert list(Path().iterdir()) == []
