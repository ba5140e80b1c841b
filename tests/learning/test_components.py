import numpy as np
import pytest

from gesa.learning import Candidates, Contexts, Model, fit
from gesa.learning.components import CURVE
from tests.support.simulation import Simulation

ACTIONS = Candidates(np.arange(4), np.empty((0, 4)))


def clustered(spread, spoil=lambda numbers: None, size=600):
    """Twelve numbers lie around four centres, each of which has its best action. Also returns the rows' centres."""
    dice = np.random.default_rng(0)
    centres = dice.integers(4, size=size)
    numbers = spread * dice.normal(size=(12, 4))[:, centres] + dice.normal(size=(12, size))
    spoil(numbers)
    simulation = Simulation(4, np.arange(size), {f"x{at}": each for at, each in enumerate(numbers)})
    simulation.actions[:] = dice.integers(4, size=size)
    for round, is_best in enumerate((simulation.actions == centres).tolist()):
        simulation.tell(round, round, success=dice.random() < (0.6 if is_best else 0.15))
    return simulation.dataset(), centres


def test_numbers_that_do_not_move_together_get_no_components():
    assert CURVE not in fit(clustered(0)[0]).encoder.kinds


def _gaps(numbers):
    numbers[0], numbers[1, ::2], numbers[:, ::9] = np.nan, np.nan, np.nan


def _extremes(numbers):
    numbers[0], numbers[1, 4], numbers[2] = 7, 1e30, numbers[2] * 1e-200


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("spoil", [lambda numbers: None, _gaps, _extremes])
def test_clusters_are_told_apart(spoil):
    dataset, centres = clustered(2, spoil)
    model = Model.from_bytes(fit(dataset).to_bytes())
    leaders = model.predict(dataset.contexts, ACTIONS).means.argmax(1)
    assert CURVE in model.encoder.kinds and (leaders == centres).mean() > 0.85


def test_a_query_without_the_numbers_gets_the_average():
    dataset, _ = clustered(2)
    nothing = Contexts(np.full((12, 1), np.nan), dataset.embeddings[:1])
    assert fit(dataset).predict(nothing, ACTIONS).means[0] == pytest.approx([0.26] * 4, abs=0.1)
