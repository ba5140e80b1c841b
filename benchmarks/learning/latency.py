"""The time of a decision among 1,000 candidates, and of one from text, in the engine and through the Python API."""

import time

import numpy as np

from benchmarks.harness import print_table
from benchmarks.learning.common import START, empty_memory
from benchmarks.learning.texts import read_task
from gesa.decoding import forms
from gesa.meaning.embedder import Embedder
from gesa.messages.queries import RecommendQuery
from gesa.query.recommend import plan_recommend
from tests.support.shop import Shop

_ASKED = 200


def measure(_):
    shop, dice = Shop(0, 1000), np.random.default_rng(0)
    texts, successes, _ = read_task("banking")
    with empty_memory() as memory:
        for number in range(10_000):
            (features, chances, luck), at = shop.visitor(), dice.integers(1000)
            _store(memory, number, {"domain": "shop", "features": features}, shop.offers[at], luck[0] < chances[at])
        for number, text in enumerate(texts[: -2 * _ASKED]):
            at = successes[number].argmax() if number % 2 else dice.integers(successes.shape[1])
            _store(memory, number, {"domain": "bank", "text": text}, {"type": str(at)}, successes[number, at])
        while memory.recommend({"domain": "bank", "text": "a"}).warnings:
            time.sleep(0.5)
        embedder = Embedder(memory.settings.embedding_model)
        visits = [{"domain": "shop", "features": shop.visitor()[0]} for _ in range(2 * _ASKED)]
        questions = [{"domain": "bank", "text": text} for text in texts[-2 * _ASKED :]]
        rows = [
            ["1,000 candidates with 10 features", *_times(memory, visits, shop.offers)],
            ["a text, with its embedding", *_times(memory, questions, None)],
            ["the embedding alone", _median(lambda each: embedder.embed([each["text"]]), questions[:_ASKED]), ""],
        ]
    print_table(["Median, ms", "The decision, with citations", "The whole call, embedded"], rows)


def _times(memory, contexts, candidates):
    def decide(query):
        plan_recommend(
            query, "q", memory._transport._session.view.queries.cache.choose(query), memory.settings.defaults
        ).render(None)

    queries = (forms.read({"context": each, "candidates": candidates}, RecommendQuery) for each in contexts[:_ASKED])
    return _median(decide, queries), _median(lambda each: memory.recommend(each, candidates), contexts[_ASKED:])


def _median(work, arguments):
    seconds = []
    for each in arguments:
        began = time.perf_counter()
        work(each)
        seconds.append(time.perf_counter() - began)
    return f"{np.median(seconds) * 1000:.1f}"


def _store(memory, number, context, action, success):
    event = {"id": f"{context['domain']}-{number}", "timestamp": START + number, "context": context, "action": action}
    memory.record_action(event | {"outcome": {"success": bool(success), "observedAt": START + number}})
