"""Four actions that succeed with fixed chances, until something fails for a while."""

import numpy as np

from tests.support.simulation import Simulation

CHANCES = np.array([0.9, 0.8, 0.7, 0.6])
BEFORE = 2000  # decisions


def play_incident(seed, down, rounds, after):
    """The actions in `down` fail for so many rounds. Returns the best action's probability in each round from then."""
    dice, simulation = np.random.default_rng(seed), Simulation(4, 60 * np.arange(BEFORE + rounds + after))

    def tell(round, action):
        is_down = action in down and BEFORE <= round < BEFORE + rounds
        simulation.tell(round, 60 * round + 1, success=dice.random() < CHANCES[action] * (not is_down))

    return simulation.play(dice, tell, step=8)[BEFORE:, 0]
