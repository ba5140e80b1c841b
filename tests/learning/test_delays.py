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
