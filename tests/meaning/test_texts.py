import re

import numpy as np
import pytest

from gesa import QueryError, Refused
from gesa.errors import NoEmbeddingModel
from gesa.meaning.embedder import _PINNED, Embedder
from tests.support.bandit import record_all
from tests.support.commands import call_gesa
from tests.support.events import action, at, record
from tests.support.turns import NO_MODEL
from tests.support.waiting import until

ASKED = {
    "billing": ["I was charged twice", "my invoice is wrong", "please refund my payment"],
    "access": ["I forgot my password", "cannot log in", "my account is locked"],
}
PARAPHRASES = {"billing": "you took too much money", "access": "unable to sign on"}


def routed(count):
    for number in range(count):
        right, taken = list(ASKED)[number % 2], list(ASKED)[number // 2 % 2]
        context = {"text": f"{ASKED[right][number % 3]}, case {number}"}
        result = {"success": right == taken, "observedAt": at(number / 999)}
        yield action(str(number), taken, context=context, timestamp=at(number / 999), outcome=result)


def fill(client, count):
    record_all(client, routed(count))


def ask(client, text):
    return client.recommend({"domain": "ops", "text": text}, id="q", max_exploration=0)


def stored_ids(client):
    return {id for (id,) in client.clickhouse().rows("SELECT id FROM $db.vectors")}


def test_learning_citations_and_retrieval_go_by_meaning(store, embedder):
    fill(store, 80)
    for team, text in PARAPHRASES.items():
        reply = ask(store, text)
        assert (reply.strategy.type, reply.warnings, reply.event.context.text) == (team, (), text)
        found = [each.episode for each in store.retrieve({"domain": "ops", "text": text}, limit=5).matches]
        for episode in found + [store.get(id).episode for id in reply.episode_refs[:5]]:
            assert episode.context.text.partition(",")[0] in ASKED[team]
    store.close()
    printed = call_gesa("recommend", "ops", "--text", PARAPHRASES["access"], "--count", 2, "--data", "data")[0]
    assert set(printed.split()[:2]) == {b"access", b"billing"}  # their order is drawn
    rewards = {name: float(reward) for name, reward in re.findall(rb"  (\w+): expected reward (\S+)", printed)}
    assert rewards[b"access"] > rewards[b"billing"]


def test_a_restart_embeds_nothing_again_and_an_erasure_takes_the_vectors(open_store, embedder, monkeypatch):
    fill(store := open_store(), 50)
    before, store = ask(store, "cannot log in"), open_store()
    embedded, embed = [], Embedder.embed
    monkeypatch.setattr(Embedder, "embed", lambda self, texts: embedded.extend(texts) or embed(self, texts))
    assert ask(store, "cannot log in") == before and embedded == ["cannot log in"]
    store.forget(episode="7")
    assert stored_ids(store) == set(map(str, range(50))) - {"7"}
    store.forget(domain="ops")
    assert not stored_ids(open_store())


def test_without_the_model_words_stand_in_and_the_reply_says_so(open_store):
    fill(store := open_store(embedding_model=NO_MODEL), 80)
    reply, found = ask(store, "Wrong INVOICES!"), store.retrieve({"domain": "ops", "text": "passwords"})
    assert reply.strategy.type == "billing" and "password" in found.matches[0].episode.context.text
    assert "by their words" in reply.warnings[0] == found.warnings[0]


def test_a_large_history_is_embedded_while_a_worker_answers(installation, embedder):
    installation.send("actions", *routed(400))
    installation.start("join")
    installation.settle()
    installation.start("query")
    client = installation.client()
    first = ask(client, "my account is locked")
    assert first.strategy.type == "access" and "until they are embedded" in first.warnings[0]
    until(lambda: not ask(client, "any").warnings and len(stored_ids(client)) == 400)
    assert [ask(client, text).strategy.type for text in PARAPHRASES.values()] == list(PARAPHRASES)


@pytest.mark.parametrize(("length", "scale"), [(2, 1e6), (300, 1e-4)])
def test_it_learns_from_the_callers_own_vectors(store, length, scale):
    dice = np.random.default_rng(0)
    centres = np.eye(length)[:2] * 4
    for number in range(120):
        kind, taken = number % 2, number // 2 % 2
        vector = (centres[kind] + dice.normal(0, 0.3, length)) * scale
        record(store, str(number), kind == taken, type="ab"[taken], context={"vector": vector})
    record(store, "odd", context={"vector": [1, 2, 3]})
    replies = [store.recommend({"domain": "ops", "vector": each * scale}, max_exploration=0) for each in centres]
    assert [each.strategy.type for each in replies] == ["a", "b"] and "1 episodes are ignored" in replies[0].warnings[0]
    assert int(store.retrieve({"domain": "ops", "vector": centres[1]}).matches[0].episode.id) % 2 == 1
    assert store.evaluate()[0].complete == 121
    for method in store.recommend, store.retrieve:
        with pytest.raises(QueryError, match=f"vector has 3 numbers; expected {length}"):
            method({"domain": "ops", "vector": [1, 2, 3]})
    with pytest.raises(Refused, match="4,097 numbers"):
        store.record_action(action("long", context={"vector": [0] * 4097}))


def test_a_model_file_that_has_changed_is_not_used(embedder, monkeypatch):
    monkeypatch.setattr("tests.support.shortcuts._loaded", {})  # or the files would not be read again
    revision, digests = _PINNED[embedder.model]
    monkeypatch.setitem(_PINNED, embedder.model, (revision, digests | {"tokenizer.json": "0" * 64}))
    with pytest.raises(NoEmbeddingModel, match="not the file that this release"):
        Embedder(embedder.model).embed(["text"])
