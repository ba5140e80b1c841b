import csv
import gzip
from operator import itemgetter

import numpy as np
import pytest

from gesa import Refused
from gesa.evaluation import estimators
from tests.support.bandit import START, history, record_all
from tests.support.commands import call_gesa, json_lines
from tests.support.events import action, at, record
from tests.support.public_data import public_data
from tests.support.turns import NO_MODEL


def covers(interval, truth):
    return interval.low <= truth <= interval.high


def test_policies_are_valued_from_a_log_of_random_choices(store):
    record_all(store, history(1500))
    [found] = store.evaluate("OPS", policies=["learned", "uniform", "always:c", "always:unheard-of"])
    learned, uniform, always, unheard_of = found.policies
    assert learned.doubly_robust.low > 0.85 > found.logged.high
    assert covers(uniform.ips, 1 / 3) and uniform.effective_sample_size == pytest.approx(1500)
    assert all(covers(each, 0.5) for each in (always.ips, always.snips, always.doubly_robust))
    assert [each.reliable for each in found.policies] == [True, True, True, False] and unheard_of.snips is None
    assert len(found.warnings) == 1


def test_an_outcome_is_not_used_before_it_was_observed(store):
    late = {"observedAt": START + 10**7}
    record_all(store, (event | {"outcome": event["outcome"] | late} for event in history(600)))
    learned, uniform = store.evaluate()[0].policies
    assert (learned.ips, learned.doubly_robust) == (uniform.ips, uniform.doubly_robust)


def test_the_intervals_cover_a_known_value_95_times_in_100():
    dice, count, covered = np.random.default_rng(0), 800, []
    truth = (0.9 * 0.7 + 0.1 * 0.2) / 2 + (0.9 * 0.3 + 0.1 * 0.6) / 2
    for _ in range(1500):
        context = dice.integers(2, size=count)
        logged = np.array([0.2, 0.6])[context]
        first = dice.random(count) < logged
        rewards = (dice.random(count) < np.where(first, 0.7 - 0.4 * context, 0.2 + 0.4 * context)).astype(float)
        weights = np.where(first, 0.9 / logged, 0.1 / (1 - logged))
        found = estimators.off_policy("p", weights, rewards, np.where(first, 0.6, 0.3), np.full(count, 0.57))
        plain = estimators.rate(rewards[:60].sum(), 60), estimators.mean(rewards[:60])
        covered.append(
            [covers(each, truth) for each in (found.ips, found.snips, found.doubly_robust)]
            + [covers(each, 0.36) for each in plain]
        )
    assert np.mean(covered, 0) == pytest.approx([0.95] * 5, abs=0.02)


def test_it_says_what_the_data_cannot_support(store):
    for number in range(10):
        record(store, str(number))
        store.record_action(action(f"waiting{number}", timestamp=at(1)))
        record(store, f"sure{number}", domain="fixed", action={"type": "a", "probability": 1})
    fixed, ops = store.evaluate()
    assert [text.split()[:2] for text in ops.warnings] == [["Too", "few"], ["50%", "of"], ["No", "probabilities"]]
    assert not ops.policies and any("nothing was explored" in text for text in fixed.warnings)
    with pytest.raises(Refused, match="the domains are: fixed, ops"):
        store.evaluate("opps")
    with pytest.raises(Refused, match="always:ACTION"):
        store.evaluate(policies=["best"])


def test_the_command_compares_sources_and_checks_confidence(store, tmp_path):
    for number in range(200):
        advised = {"type": "a", "source": "gesa_recommended", "confidence": 90, "probability": 0.5}
        record(store, f"advised{number}", number % 10 < 7, action=advised)
        record(store, f"manual{number}", number % 10 < 4)
    store.close()
    [found] = json_lines(call_gesa("evaluate", "--json", "--data", tmp_path / "data")[0])
    advised, manual = (found["bySource"][name]["success"] for name in ("gesa_recommended", "manual"))
    assert (advised["value"], manual["value"]) == (0.7, 0.4) and advised["low"] > manual["high"]
    assert found["calibration"]["error"] == pytest.approx(0.2)
    assert "0.7 (0.633 to 0.759)" in call_gesa("evaluate", "--data", tmp_path / "data")[0].decode()


@pytest.mark.parametrize(
    ("name", "ips", "snips"), [("bts", 0.0030086263272564823, 0.003189423162277403), ("random", 0.0046, 0.0046)]
)
def test_agreement_with_obp_on_the_open_bandit_dataset(name, ips, snips):
    """The figures are those of obp 0.5.7 for the uniform policy."""
    with gzip.open(public_data("obd") / f"{name}.csv.gz", "rt") as file:
        items, chances, clicks = zip(
            *map(itemgetter("item_id", "propensity_score", "click"), csv.DictReader(file)), strict=True
        )
    weights, no_model = 1 / len(set(items)) / np.array(chances, float), np.zeros(len(items))
    uniform = estimators.off_policy("uniform", weights, np.array(clicks, float), no_model, no_model)
    assert (uniform.ips.value, uniform.snips.value) == pytest.approx((ips, snips), rel=1e-9)


def test_a_stored_episode_is_weighed_by_the_inverse_of_its_probability(store):
    dice = np.random.default_rng(0)
    taken, chances, rewards = dice.integers(3, size=90), dice.uniform(0.05, 0.9, 90), dice.random(90)
    for number, (kind, chance, reward) in enumerate(zip(taken, chances, rewards, strict=True)):
        logged, result = {"type": "abc"[kind], "probability": str(chance)}, {"reward": str(reward)}
        store.record_action(action(str(number), action=logged, timestamp=at(number), outcome=result))
    [uniform] = store.evaluate(policies=["uniform"])[0].policies
    expected = np.mean(rewards / 3 / chances), np.average(rewards, weights=1 / chances)
    assert (uniform.ips.value, uniform.snips.value) == pytest.approx(expected, rel=1e-9)


def test_a_log_of_texts_catalogues_and_slots_is_evaluated(open_store):
    store, dice = open_store(embedding_model=NO_MODEL), np.random.default_rng(0)
    offers = [{"type": f"offer-{n}", "features": {"kind": ["tea", "shoes"][n % 2]}} for n in range(12)]
    for number in range(250):
        wish, left = ["tea", "shoes"][dice.integers(2)], list(offers)
        for slot in 0, 1:
            taken = {"candidates": [each["type"] for each in left], "probability": 1 / len(left), "slot": slot}
            taken |= left.pop(dice.integers(len(left)))
            result = {"reward": (taken["features"]["kind"] == wish) / (1 + slot), "observedAt": START + number}
            fields = {"context": {"text": f"I want {wish}"}, "timestamp": START + number, "outcome": result}
            store.record_action(action(f"{number}:{slot}", action=taken, **fields))
    [found] = store.evaluate()
    learned, uniform = found.policies
    assert learned.doubly_robust.value == pytest.approx(0.72, abs=0.05) and uniform.ips.value == pytest.approx(
        found.logged.value
    )
