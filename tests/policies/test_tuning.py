import math
import random
from statistics import median, pstdev

import pytest

from gesa import Refused
from tests.support.bandit import START
from tests.support.bulk import recommend_each

TIMEOUT = [{"type": "call", "parameters": {"retries": 2}, "tune": {"timeout": {"min": 1, "max": 120, "integer": True}}}]


def store_trial(store, id, action, reward, **features):
    event = {"id": str(id), "timestamp": START + id, "context": {"domain": "ops", "features": features}}
    store.record_action(event | {"action": action, "outcome": {"reward": reward, "observedAt": START + id}})


@pytest.mark.parametrize("policy", ["learned", "gesa"])
def test_it_leaves_poor_seeds_narrows_and_never_stops(open_store, policy):
    store, dice, tried = open_store(f'[defaults]\npolicy = "{policy}"\n'), random.Random(0), []
    for number in range(260):
        taken = {"type": "call", "parameters": {"timeout": dice.randint(20, 30)}}
        if number >= 30:
            taken = store.recommend("ops", TIMEOUT, id=str(number), as_of=START + number).strategy.to_dict()
        tried.append(timeout := taken["parameters"]["timeout"])
        store_trial(store, number, taken, math.exp(-(((timeout - 60) / 30) ** 2)) + dice.gauss(0, 0.05))
    assert median(tried[-50:]) == pytest.approx(60, abs=8) and {*map(type, tried)} == {int}
    assert (taken["parameters"]["retries"], "tune" in taken) == (2, False)
    asked = [{"id": f"q{n}"} for n in range(400)]
    later = [each.strategy.parameters["timeout"] for each in recommend_each(store, "ops", TIMEOUT, asked)]
    assert pstdev(later) < pstdev(tried[30:60]) and max(abs(each - 60) for each in later) > 25


def test_the_best_value_depends_on_the_context(learner):
    dice, tops = random.Random(0), {"near": 0.01, "far": 1}
    for number in range(400):
        region, rate = dice.choice(list(tops)), 10 ** dice.uniform(-3, 1)
        reward = math.exp(-(math.log10(rate / tops[region]) ** 2)) + dice.gauss(0, 0.1)
        store_trial(
            learner, number, {"type": "a", "parameters": {"rate": rate}}, reward, region=region, x=dice.random()
        )
    candidate = {"type": "a", "tune": {"rate": {"min": 0.001, "max": 10, "log": True}}}
    for region, top in tops.items():
        replies = [
            learner.recommend({"domain": "ops", "features": {"region": region}}, [candidate], id=str(n))
            for n in range(9)
        ]
        assert 0.6 < median(each.strategy.parameters["rate"] for each in replies) / top < 1.6
        assert not replies[0].warnings


@pytest.mark.parametrize(
    ("range", "words"),
    [
        ({"min": 5, "max": 1}, "as it is empty"),
        ({"min": 1.2, "max": 1.8, "integer": True}, "a whole number between"),
        ({"min": 0, "max": 1, "log": True}, "above 0, as log is set"),
        ({"min": 1}, r"tune\.x\.max is missing"),
        ({"min": 1, "max": 2, "integr": True}, "expected integer"),
    ],
)
def test_a_wrong_range_is_refused(learner, range, words):
    with pytest.raises(Refused, match=words):
        learner.recommend("ops", [{"type": "a", "tune": {"x": range}}])
