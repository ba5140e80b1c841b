import numpy as np
import pytest

from tests.support.simulation import Simulation
from tests.support.worlds import WORLDS


@pytest.mark.parametrize("seed", range(5))
def test_a_change_is_found_among_dips(seed):
    """The old best actions keep most of the traffic, and the end of each dip looks like their recovery."""
    world, dice = WORLDS["dips and a change"], np.random.default_rng(seed)
    topics = dice.integers(world.topics, size=world.size)
    simulation = Simulation(world.actions, 60 * np.arange(world.size), {"topic": topics.astype(str)})
    are_tried = dice.random(world.size) < np.where(np.arange(world.size) < 0.7 * world.size, 0.05, 0.3)
    simulation.actions[:] = np.where(are_tried, dice.integers(4, size=world.size), topics % 4)
    for round, action in enumerate(simulation.actions.tolist()):
        chance = world.chances(round / world.size, topics[round])[action]
        simulation.tell(round, 60 * round + 1, success=dice.random() < chance)
    [change] = simulation.refit().timeline.set_aside
    assert not change.is_breakdown and 0.65 < change.size / world.size < 0.8
