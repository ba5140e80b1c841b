import random
from collections import Counter

import numpy as np
import pytest

from gesa import Refused
from tests.support.bandit import START
from tests.support.bulk import recommend_each
from tests.support.events import action, exported, record
from tests.support.shop import Shop
from tests.support.storeless import Storeless


def test_lists_and_objects_are_features_and_come_back_as_sent(store):
    for number in range(160):
        likes, plan, taken = ["tea", "jazz"][number % 2], ["free", "pro"][number // 2 % 2], number // 4 % 4
        features = {"likes": [likes, "cats"], "user": {"account": {"plan": plan}, "none": {}}}
        record(store, str(number), taken == number % 4, type=str(taken), context={"features": features})
    assert exported(store)[-1]["context"]["features"] == features
    replies = [
        store.recommend({"domain": "ops", "features": {"likes": [likes], "user.account.plan": plan}})
        for plan in ("free", "pro")
        for likes in ("tea", "jazz")
    ]
    assert [(each.alternatives_considered[0].type, each.warnings) for each in replies] == [(t, ()) for t in "0123"]


def test_a_new_offer_is_ranked_by_its_features_on_its_first_day(open_store):
    store, shop, dice = open_store(), Shop(0, 300), np.random.default_rng(0)
    for number in range(3010):
        (features, chances, luck), at = shop.visitor(), dice.integers(300)
        idle = {f"idle{n}": dice.normal() for n in range(20)}
        event = {
            "id": str(number),
            "timestamp": START + number,
            "context": {"domain": "ops", "features": idle | features},
        }
        taken = shop.offers[at]
        store.record_action(
            event | {"action": taken, "outcome": {"success": luck[0] < chances[at], "observedAt": START + number}}
        )
        if number == 3000:
            store.recommend("ops")
    shop.replace_a_tenth()
    new, ranks = [at for at, each in enumerate(shop.offers) if int(each["type"][6:]) > 300], []
    for features, chances, _ in (shop.visitor() for _ in range(30)):
        context, offers = {"domain": "ops", "features": features}, [shop.offers[at] for at in new]
        reply = store.recommend(context, offers, max_exploration=0, id="q")
        ranks.append(
            np.mean(
                chances[new] < chances[int(np.argmax([each["type"] == reply.strategy.type for each in shop.offers]))]
            )
        )
    assert np.mean(ranks) > 0.7
    assert reply.episodic_support == 0 and reply.episode_refs and "judged by its features" in reply.reasoning
    assert reply.event.action.features == next(
        each["features"] for each in offers if each["type"] == reply.strategy.type
    )
    again = open_store().recommend(context, offers, max_exploration=0, id="q")
    assert (again.strategy.type, again.confidence) == (reply.strategy.type, reply.confidence)


@pytest.mark.parametrize("config", ["", 'policy = "gesa"', "holdout = 1"])
def test_slots_are_drawn_without_replacement_as_often_as_they_say(open_store, config):
    store = open_store(f"[defaults]\n{config}\n")
    for number in range(24):
        record(store, str(number), number % 8 < 5, type="abcd"[number % 4])
    drawn, chances = Counter(), {}
    asked = [{"id": str(number), "episode_id": f"e{number}"} for number in range(900)]
    for reply in recommend_each(store, "ops", list("abcd"), asked, count=3):
        order = "".join(each.strategy.type for each in reply.slots)
        drawn[order] += 1 / 900
        chances[order] = np.prod([each.probability for each in reply.slots])
        assert len(set(order)) == 3
    assert dict(drawn) == pytest.approx(chances, abs=0.04) and sum(chances.values()) > 0.98
    assert (reply.strategy, reply.event) == (reply.slots[0].strategy, reply.slots[0].event)
    assert [(each.event.id, each.event.action.slot, len(each.strategy.candidates)) for each in reply.slots] == [
        ("e899", 0, 4),
        ("e899:1", 1, 3),
        ("e899:2", 2, 2),
    ]


def test_a_slots_position_is_learned_apart_from_the_actions_worth(learner):
    dice, worths = random.Random(0), {"a": 0.5, "b": 0.8}
    for number in range(3000):
        type = dice.choice("ab")
        slot = int((type == "b") == (dice.random() < 0.9))
        taken = {"type": type, "slot": slot}
        learner.record_action(
            action(str(number), action=taken, outcome={"success": dice.random() < worths[type] / (1 + 2 * slot)})
        )
    reply = learner.recommend("ops", count=2, max_exploration=0)
    assert {each.type: each.expected_reward for each in reply.alternatives_considered} == pytest.approx(worths, abs=0.1)
    assert [each.strategy.confidence for each in reply.slots] == pytest.approx([80, 17], abs=10)


def test_an_apprentice_keeps_the_callers_order():
    reply = Storeless("[defaults]\napprentice = true\n").recommend("ops", list("dcba"), default="b", count=3)
    assert [(each.strategy.type, each.probability) for each in reply.slots] == [("b", 1), ("d", 1), ("c", 1)]


@pytest.mark.parametrize(
    ("candidates", "count", "words"),
    [
        (["a", "b", "a"], 3, "count is 3; expected at least 1 and at most the 2 candidates"),
        (["a"], 0, "count is 0"),
        (None, 2, "give candidates"),
        (list(map(str, range(99))), 51, "count has 51 slots"),
        ([{"type": "a", "features": {"x": {str(n): n for n in range(300)}}}], 1, "300 features"),
    ],
)
def test_what_cannot_be_chosen_is_refused(learner, candidates, count, words):
    with pytest.raises(Refused, match=words):
        learner.recommend("ops", candidates, count=count)
