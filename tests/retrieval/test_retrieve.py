"""Retrieval against a plain reading of its formula."""

import math
import random
import statistics
from datetime import datetime

import pytest

from tests.support.events import action, at, exported, outcome, record
from tests.support.internals import session_of

TAU = {"browser": 14, "workplace": 180, "ops": 7}
CONFIG = "[domains.ops]\ntau_days = 7\nweights = { domain = 0.1, drift = 0.45 }\n"
WEIGHTS = {"ops": (0.1, 0.45, 0.2, 0.15, 0.1)}


def signed(drift, sign):
    return None if drift is None else drift * {"negative": -1, "zero": 0}.get(sign, 1)


def term(wanted, held, compare):
    return 1 if wanted is None else 0.5 if held is None else compare(wanted, held)


def near(one, other):
    return max(0, 1 - abs(one - other) / 100)


def feature_similarity(wanted, episode, spreads):
    def distance(name, value):
        held = episode["context"].get("features", {}).get(name)
        if held is None or isinstance(value, str) or held == value:
            return 0.5 if held is None else held != value
        return abs(held - value) / (abs(held - value) + spreads[episode["context"]["domain"]])

    return math.exp(-3 * statistics.mean(float(distance(*item)) for item in wanted.items())) if wanted else 1


def brute_force(episodes, query):
    context, as_of = query["context"], datetime.fromisoformat(query["asOf"])
    episodes = [episode for episode in episodes if episode.get("scope") == query["scope"]]
    sizes = [(e["context"]["domain"], e["context"].get("features", {}).get("size")) for e in episodes]
    spreads = {name: statistics.pstdev([size for d, size in sizes if d == name and size is not None]) for name in TAU}
    ranked = []
    for episode in episodes:
        own = episode["context"]
        if (
            (own["domain"] != context["domain"] and not query["crossDomain"])
            or datetime.fromisoformat(episode["outcome"]["observedAt"]) > as_of
            or query["actionType"] not in (None, episode["action"]["type"])
            or not set(query["tags"]) <= {*episode.get("tags", ()), *own.get("tags", ())}
        ):
            continue
        wanted_drift = signed(context["driftScore"], context["driftSign"])
        terms = (
            own["domain"] == context["domain"],
            term(wanted_drift, signed(episode.get("driftBefore"), own["driftSign"]), near),
            term(context["dimension"], own.get("dimension"), lambda a, b: 1 if a.strip().lower() == b.lower() else 0.5),
            term(query["temperature"], episode.get("temperature"), near),
            term(query["polarity"], episode["outcome"]["success"], lambda a, b: (a == "success") == b),
        )
        weights = WEIGHTS.get(context["domain"], (0.3, 0.25, 0.2, 0.15, 0.1))
        similarity = sum(weight * value for weight, value in zip(weights, terms, strict=True))
        similarity *= feature_similarity(context["features"], episode, spreads)
        age = (as_of - datetime.fromisoformat(episode["timestamp"])).total_seconds() / 86_400
        log_weight = math.log(episode["baseWeight"]) - max(age, 0) / TAU[own["domain"]]
        ranked.append((-math.log(similarity) - log_weight, age, episode["id"], similarity, math.exp(log_weight)))
    return sorted(ranked)[: query["limit"]]


def random_context(dice):
    def maybe(value):
        return value if dice.random() < 0.6 else None

    return {
        "domain": dice.choice(list(TAU)),
        "dimension": maybe(dice.choice(["D1", "d1", "D2", "D3"])),
        "driftScore": maybe(dice.choice([10, dice.uniform(0, 150)])),
        "driftSign": maybe(dice.choice(["positive", "negative", "zero"])),
        "features": maybe({"size": dice.gauss(5000, 900), "region": dice.choice("ab")}),
    }


def add_episodes(store, dice, ids, revision):
    for id in ids:
        days = dice.choice([-dice.randrange(4), -dice.uniform(-5, 400), -dice.uniform(3000, 20_000)])
        fields = {"scope": dice.choice([None, None, "team"]), "baseWeight": dice.choice([None, None, 0.3])}
        fields |= {
            "temperature": dice.choice([None, dice.uniform(0, 100)]),
            "tags": dice.sample("abc", dice.randrange(2)),
        }
        context = random_context(dice) | {"tags": dice.sample("abc", dice.randrange(3))}
        if revision == 1 or dice.random() < 0.5:
            store.record_action(
                action(id, dice.choice("xyz"), context=context, timestamp=at(days), revision=revision, **fields)
            )
        if dice.random() < 0.9:
            success, observed = dice.random() < 0.5, at(days + dice.uniform(-9, 9))
            store.record_outcome(outcome(id, success, observedAt=observed, revision=revision, scope=fields["scope"]))


@pytest.mark.parametrize(("seed", "budget_mb", "queries"), [(1, 100, 100), (2, 100, 100), (3, 0.1, 10)])
def test_retrieval_equals_brute_force(open_store, seed, budget_mb, queries):
    dice = random.Random(seed)
    store = open_store(CONFIG, index_memory_mb=budget_mb)
    session_of(store).view.queries.cache._block_rows = 24
    for revision, ids in (1, range(400)), (1, range(400, 600)), (2, dice.sample(range(600), 150)):
        add_episodes(store, dice, map(str, ids), revision)
        episodes = exported(store)
        for _ in range(queries):
            query = {
                "kind": "retrieve",
                "context": random_context(dice),
                "scope": dice.choice([None, None, "team"]),
                "limit": dice.choice([1, 5, 20, 1000]),
                "temperature": dice.choice([None, 30]),
                "polarity": dice.choice([None, "success", "failure"]),
                "tags": dice.sample("abc", dice.choice([0, 0, 1, 2])),
                "actionType": dice.choice([None, None, None, "x", "unheard-of"]),
                "crossDomain": dice.random() < 0.3,
                "asOf": at(dice.choice([0, 30, -200])),
            }
            matches, expected = store.ask(query).matches, brute_force(episodes, query)
            assert [match.episode.id for match in matches] == [row[2] for row in expected], query
            figures = [figure for m in matches for figure in (m.similarity, m.weight, m.score)]
            assert figures == pytest.approx([x for *_, s, w in expected for x in (s, w, s * w)], rel=1e-9, abs=1e-300)
        assert session_of(store).view.queries.cache.nbytes <= budget_mb * 1e6


def test_ties_go_to_the_newer_and_then_to_the_lower_id(store):
    session_of(store).view.queries.cache._block_rows = 2
    for id, days in ("b", 5), ("c", 5), ("a", 5), ("z", 6), ("d", 5):
        record(store, id, timestamp=at(days))
    assert [match.episode.id for match in store.retrieve("ops", limit=3, as_of=at(1)).matches] == ["z", "a", "b"]


def test_feature_similarity_does_not_depend_on_units(store):
    for domain, convert in ("celsius", lambda c: c), ("fahrenheit", lambda c: c * 1.8 + 32):
        for degrees in 20, 21, 30:
            record(store, f"{domain}{degrees}", domain=domain, context={"features": {"t": convert(degrees)}})
    celsius, fahrenheit = (
        [match.similarity for match in store.retrieve({"domain": domain, "features": {"t": t}}).matches]
        for domain, t in (("celsius", 20), ("fahrenheit", 68))
    )
    assert celsius == pytest.approx(fahrenheit)
    assert celsius[0] == pytest.approx(1)
    assert celsius[0] > celsius[1] > celsius[2] > 0
