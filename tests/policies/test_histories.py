"""Everyday histories, on which the advice must stay right."""

import gzip
from collections import Counter

import numpy as np
import pytest

from tests.support.bandit import START
from tests.support.bulk import in_bulk
from tests.support.commands import json_lines
from tests.support.worlds import WORLDS, Story


def record_rows(learner, rows):
    """Each row has features, an action's type and a reward. They are a minute apart."""
    for number, (features, type, reward) in enumerate(rows):
        moment, context = START + 60 * number, {"domain": "shop", "features": features}
        event = {"id": str(number), "timestamp": moment, "context": context, "action": {"type": type}}
        learner.record_action(event | {"outcome": {"reward": float(reward), "observedAt": moment}})


def alternatives(learner, as_of=None, **features):
    return learner.recommend({"domain": "shop", "features": features}, as_of=as_of).alternatives_considered


@pytest.mark.parametrize(
    "name",
    [
        *("sorted by action", "successes first", "nightly dip", "short outage", "slow season", "one reward of -9999"),
        *("three wrong clocks", "400 topics", "skewed revenue", "one action breaks", "all change"),
    ],
)
def test_the_right_action_leads(learner, name):
    story = Story(WORLDS[name], "world", seed=0)
    story.load(learner)
    leading, drawn = story.score(learner)
    assert leading >= min(0.95, story.score_of_table() - 0.03) and drawn > 0.9


def test_a_change_in_two_topics_leaves_the_others_their_past(learner):
    story = Story(WORLDS["two topics change"]._replace(size=8000), "world", seed=0)
    story.load(learner)
    reply = learner.recommend("world")
    assert story.score(learner)[0] == 1 and "for some values of topic" in reply.warnings[0]
    assert sum(each.support for each in reply.alternatives_considered) > 6000


def test_a_leader_that_fades_in_small_steps_makes_it_try_the_others(learner):
    dice = np.random.default_rng(0)
    tried = [({}, type, dice.random() < (0.7 if type == "a" else 0.4)) for type in "ab" * 200]
    record_rows(learner, tried + [({}, "a", dice.random() < chance) for chance in np.repeat([0.7, 0.56, 0.45], 1200)])
    assert alternatives(learner, as_of=START + 60 * 1500)[1].probability < 0.01
    assert min(each.probability for each in alternatives(learner)) > 0.05


@pytest.mark.parametrize("is_outage", [False, True])
def test_a_change_in_the_ranges_of_a_number_is_told_from_an_outage(learner, is_outage):
    """The advice was followed, so both begin as the same fall."""
    dice, rows = np.random.default_rng(2), []
    for number, size in enumerate(dice.uniform(0, 8, 3400)):
        best = int(size) % 4
        taken = dice.integers(4) if dice.random() < (1 if number < 300 else 0.4 if number > 2900 else 0.05) else best
        level, moved = (1, 0) if number < 2800 else (0.57, 0) if is_outage else (1, 1)
        chance = level * (0.7 if taken == (best + moved) % 4 else 0.4)
        rows.append(({"size": size}, "abcd"[taken], dice.random() < chance))
    record_rows(learner, rows)
    assert any("Results changed" in each for each in learner.recommend("shop").warnings) != is_outage


def test_a_shop_that_never_changed_keeps_its_history_and_shrugs_off_one_large_order(learner):
    dice = np.random.default_rng(0)
    offers = dice.integers(200, size=30_000)
    rewards = (dice.random(len(offers)) < np.where(offers < 10, 0.3, 0.1)) * dice.lognormal(3, 0.5, len(offers))
    offers[20_000], rewards[20_000] = 199, 5000
    record_rows(learner, [({}, f"offer-{offer}", reward) for offer, reward in zip(offers, rewards, strict=True)])
    for count in range(15_000, 30_000, 1667):
        found = alternatives(learner, as_of=START + 60 * count - 1)
        assert sum(each.support for each in found) == count
        assert sum(each.probability for each in found if int(each.type[6:]) < 10) > 0.8
    assert "capped: 5000" in learner.recommend("shop").warnings[0]


def test_a_tail_that_is_truly_heavy_counts(learner):
    dice = np.random.default_rng(0)
    rewards = {"steady": dice.normal(1, 0.3, 3000), "lottery": (dice.random(3000) < 0.02) * dice.uniform(50, 150, 3000)}
    record_rows(learner, [({}, type, rewards[type][number]) for number in range(3000) for type in rewards])
    leader = alternatives(learner)[0]
    assert (leader.type, leader.expected_reward) == ("lottery", pytest.approx(rewards["lottery"].mean(), rel=0.1))


@pytest.mark.parametrize("values", [(False, True), ("no", "yes"), (-1.5, 2.5)])
def test_the_xor_of_two_features_is_learned(learner, values):
    dice, rows = np.random.default_rng(0), []
    for x, y, type in dice.integers(2, size=(800, 3)).tolist():
        features = {"x": values[x], "y": values[y]} | {f"idle{n}": dice.normal() for n in range(6)}
        rows.append((features, "ab"[type], dice.random() < (0.75 if x ^ y == type else 0.35)))
    record_rows(learner, rows)
    assert [alternatives(learner, x=x, y=y)[0].type for x in values for y in values] == list("abba")


def test_the_intervals_cover_the_true_rewards(learner):
    dice = np.random.default_rng(0)
    chances = dice.uniform(0.2, 0.8, (20, 10))
    cells = zip(dice.integers(20, size=8000), dice.integers(10, size=8000), strict=True)
    record_rows(learner, [({"topic": f"t{t}"}, str(a), dice.random() < chances[t, a]) for t, a in cells])
    found = [
        (*each.interval, chances[t, int(each.type)]) for t in range(20) for each in alternatives(learner, topic=f"t{t}")
    ]
    low, high, truth = np.transpose(found)
    assert np.mean((low < truth) & (truth < high)) > 0.91 and np.mean(high - low) < 0.33


def test_real_tickets_keep_their_history_and_are_cited_by_category(store, incidents):
    actions, outcomes = (
        json_lines(gzip.decompress((incidents / f"{name}.jsonl.gz").read_bytes())) for name in ("actions", "outcomes")
    )
    with in_bulk(store) as bulk:
        for each in actions:
            bulk.record_action(each)
        for each in outcomes:
            bulk.record_outcome(each)
    replies = [store.recommend(actions[1]["context"], id=str(number)) for number in range(20)]
    assert sum(each.support for each in replies[0].alternatives_considered) > 0.8 * len(outcomes)
    for reply in replies:
        cited = Counter(store.get(id).episode.context.features.get("category") for id in reply.episode_refs)
        assert cited["40"] or "None of its episodes has this category" in reply.reasoning
        assert reply.strategy.type in [each.type for each in reply.alternatives_considered]
    assert len({each.strategy.type for each in replies}) <= 2 or "cannot be told apart" in replies[0].reasoning
