import numpy as np
import pytest

from gesa.learning import expected_rewards
from tests.support.late_worlds import DAY, LATE_WORLDS, Visits
from tests.support.simulation import Simulation

SLOW = ["orders only; the rarer are larger", "bad news only", "the cost now, the order later", "orders, then refunds"]


def logged(world, days, size=30_000):
    """Random actions, of which the first is the best. The log ends while most are young."""
    dice, simulation = np.random.default_rng(0), Simulation(2, np.linspace(0, days * DAY, size))
    simulation.actions[:] = dice.integers(2, size=size)
    for round, action in enumerate(simulation.actions.tolist()):
        for late, outcome in world.news(dice, action == 0, 0):
            simulation.tell(round, simulation.times[round] + late * DAY, **outcome)
    return simulation


@pytest.mark.parametrize("name", [*SLOW, "the best is the slowest", "thumbs from few, and more from the unhappy"])
def test_young_decisions_are_worth_what_they_will_be(name):
    world = LATE_WORLDS[name]
    simulation = logged(world, days=12)
    dataset = simulation.dataset(now=12 * DAY)
    rewards, weights = expected_rewards(dataset)
    means = [np.average(rewards, weights=weights * (dataset.actions == each)) for each in range(2)]
    assert means == pytest.approx([world.worth(True, 0), world.worth(False, 0)], rel=0.12)
    assert weights.min() >= 0 and weights.max() <= 1


def test_a_decision_counts_before_its_news_could_all_have_come():
    dataset = logged(LATE_WORLDS[SLOW[0]], days=12).dataset(now=12 * DAY)
    weights = expected_rewards(dataset)[1]
    by_age = [weights[np.abs(dataset.ages - days * DAY) < 0.05 * DAY].mean() for days in (0.05, 1, 2, 9)]
    assert by_age == pytest.approx([0, 1 - np.exp(-1), 1 - np.exp(-2), 1], abs=0.06)


@pytest.mark.parametrize(("to_fail", "to_succeed"), [(4, 0.1), (0.1, 4)])
def test_news_of_one_kind_that_travels_faster_misleads_nobody(to_fail, to_succeed):
    dice, simulation = np.random.default_rng(0), Simulation(1, np.linspace(0, 20 * DAY, 20_000))
    simulation.actions[:] = 0
    for round, success in enumerate(dice.random(20_000) < 0.4):
        late = dice.uniform(0, 2 * (to_succeed if success else to_fail))
        simulation.tell(round, simulation.times[round] + late * DAY, success=success)
    dataset = simulation.dataset(now=20 * DAY)
    rewards, weights = expected_rewards(dataset)
    young = dataset.ages < 4 * DAY
    assert np.average(rewards[young], weights=weights[young]) == pytest.approx(0.4, abs=0.04)
    assert weights[young].mean() > 0.8


@pytest.mark.parametrize("loads", [[100], [93, 100]])
def test_outcomes_that_were_loaded_long_after_their_actions_are_no_delays(loads):
    dice, simulation = np.random.default_rng(0), Simulation(1, np.linspace(0, 100 * DAY, 10_000))
    simulation.actions[:] = 0
    for round in np.flatnonzero(dice.random(10_000) < 0.2).tolist():
        load = next(day for day in loads if day * DAY >= simulation.times[round])
        simulation.tell(round, load * DAY + round / 1000, success=True)
    rewards, weights = expected_rewards(simulation.dataset())
    assert np.average(rewards, weights=weights) == pytest.approx(0.2, abs=0.02) and weights.mean() > 0.9


@pytest.mark.parametrize("name", [*SLOW, "clicks only", "the best is the slowest"])
def test_the_advice_learns_live(name):
    gains = Visits(LATE_WORLDS[name]._replace(decisions=3000), seed=0).by_learner()
    assert gains[-1000:].mean() > 0.75


@pytest.mark.parametrize("seed", range(3))
def test_the_best_actions_of_all_topics_get_their_traffic_back_after_a_breakdown(seed):
    world = LATE_WORLDS["the best fails for a day, and recovers"]._replace(days=50, decisions=5000)
    assert Visits(world, seed).by_learner()[-500:].mean() > 0.8


def random_log(news, choose=lambda dice, day: dice.integers(3), size=6000):
    """Thirty days. `news(dice, action, day)` gives pairs of the days that an outcome takes and its fields."""
    dice, simulation = np.random.default_rng(0), Simulation(3, np.linspace(0, 30 * DAY, size))
    for round, time in enumerate(simulation.times.tolist()):
        action = simulation.actions[round] = choose(dice, time / DAY)
        for late, outcome in news(dice, action, time / DAY):
            simulation.tell(round, time + late * DAY, **outcome)
    simulation.refit(now=30 * DAY)
    return simulation


@pytest.mark.parametrize("stall", [(26, 30), (15, 27), (15, 30)])
@pytest.mark.parametrize("is_good", [True, False])
def test_a_feed_that_stalls_changes_neither_the_order_nor_the_figures(stall, is_good):
    rates = np.array([0.05, 0.1, 0.15] if is_good else [0.15, 0.1, 0.05])
    simulation = random_log(
        lambda dice, action, day: (
            [(0.01, {"success": is_good})] * bool(dice.random() < rates[action] and not stall[0] < day <= stall[1])
        ),
        lambda dice, day: 0 if day > stall[0] and dice.random() < 0.7 else dice.integers(3),
    )
    assert simulation.predict([0]).means[0] == pytest.approx(rates if is_good else 1 - rates, abs=0.03)


def test_an_action_that_is_seldom_rated_is_judged_by_its_own_ratings():
    def news(dice, action, _):
        return [(0.01, {"reward": min(2 + action + dice.integers(3), 5)})] * (
            dice.random() < [0.3, 0.15, 0.015][action]
        )

    assert random_log(news).predict([0]).means[0] == pytest.approx([3, 4, 4.67], abs=0.2)


def test_a_new_action_is_not_tried_on_and_on_while_its_outcomes_are_awaited():
    def share(days):
        simulation = random_log(
            lambda dice, action, _: (
                [(dice.uniform(4, 6), {"success": False})] * bool(dice.random() < 0.05 + 0.1 * action)
            ),
            lambda dice, day: 2 if day > 30 - days else dice.integers(2),
        )
        return simulation.chances([0])[0, 2]

    assert share(0.01) > 0.9 and share(3) < 0.2


def test_quick_news_is_not_multiplied_because_its_action_is_slow_elsewhere():
    """Each action is slow in its own topic. The second is tried in the first topic only in the last two days."""
    dice, times = np.random.default_rng(0), np.linspace(0, 60 * DAY, 6000)
    topics = dice.integers(2, size=6000)
    simulation = Simulation(2, times, {"topic": topics.astype(str)})
    are_new = (topics == 0) & (times > 58 * DAY)
    simulation.actions[:] = np.where(are_new, 1, topics * (dice.random(6000) < 0.8))
    for round in np.flatnonzero(dice.random(6000) < 0.3).tolist():
        is_slow = simulation.actions[round] == topics[round]
        simulation.tell(round, times[round] + DAY * (dice.uniform(5, 9) if is_slow else dice.random()), success=True)
    rewards, weights = expected_rewards(simulation.dataset(now=60 * DAY))
    assert np.average(rewards[are_new], weights=weights[are_new]) == pytest.approx(0.3, abs=0.15)


def test_outcomes_that_begin_to_take_longer_are_no_change_in_the_world():
    """From round 6,000 on the advice is followed, which raises the rate of success, and the feed begins to lag."""
    dice, rounds = np.random.default_rng(0), np.arange(9000)
    best = dice.integers(2, size=9000)
    simulation = Simulation(2, np.where(rounds < 6000, 1000 * rounds, 6_000_000 + rounds), {"kind": best.astype(str)})
    simulation.actions[:] = np.where(rounds < 6000, dice.integers(2, size=9000), best)
    for round, time in enumerate(simulation.times.tolist()):
        success = dice.random() < (0.9 if simulation.actions[round] == best[round] else 0.05)
        simulation.tell(round, time + (10 if round < 6000 else 2000), success=success)
    simulation.refit(9000, simulation.times[-1])
    assert not simulation.model.timeline.set_aside
    assert sorted(simulation.predict([0]).means[0]) == pytest.approx([0.05, 0.9], abs=0.04)
