import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pytest

from gesa.learning import Candidates, Contexts, Model, fit, parameters
from gesa.learning.additive import Step
from gesa.learning.values import arrays_of
from tests.support.incidents import play_incident
from tests.support.simulation import Simulation
from tests.support.subscriptions import coverage


@pytest.fixture(scope="module")
def simulation():
    """It has every part of a model at work, and its last 40 rounds are for an update."""
    dice, size = np.random.default_rng(0), 1540
    columns = {f"x{n}": dice.normal(size=size) for n in range(4)} | {"shop": dice.integers(30, size=size).astype(str)}
    offers = {"price": np.arange(3.0), "kind": np.array(["a", "b", "a"])}
    made = Simulation(3, 60 * np.arange(size), columns, dice.normal(size=(size, 5)).astype(np.float32), offers)
    made.actions[:] = dice.integers(3, size=size)
    best = (np.sin(2 * columns["x0"]) * columns["x1"] > 0) + (columns["x2"] > 0.5) * 1
    for round in np.flatnonzero((made.actions == best) | (columns["shop"].astype(int) < 4)).tolist():
        made.tell(round, 60 * round + dice.exponential(200), success=True)
    with patch.object(parameters, "FOREST_SCORES", (-1e9, -1e9)):
        made.refit(1500, 60 * 1500)
    made.catch_up()
    assert made.model.forest and made.model.kernel.gain and made.model.additive.tables
    return made


def questions(simulation):
    dataset = simulation.dataset()
    contexts = Contexts(dataset.features.values[:, :20], dataset.embeddings[:20])
    return contexts, Candidates(np.array([2, 0, -1]), np.array([[2, 0, 1.5], [0, 0, 1]]))


def test_a_model_comes_back_from_its_bytes_as_it_was(simulation):
    model = simulation.model
    copy = Model.from_bytes(packed := model.to_bytes())
    assert np.array_equal(copy.predict(*questions(simulation)), model.predict(*questions(simulation)))
    assert copy.to_bytes() == packed and not any(each.flags.writeable for each in arrays_of((model, copy)))


def test_equal_datasets_give_equal_models(simulation):
    assert fit(simulation.dataset()).to_bytes() == fit(simulation.dataset()).to_bytes()


@pytest.mark.parametrize("spoil", [lambda packed: packed[:-99], lambda _: b"\x80\x04N.", lambda _: b""])
def test_other_bytes_are_refused(simulation, spoil):
    with pytest.raises(ValueError, match="not a Model"):
        Model.from_bytes(spoil(simulation.model.to_bytes()))


def test_many_queries_at_once_get_what_each_would_get_alone(simulation):
    contexts, candidates = questions(simulation)
    together = simulation.model.predict(contexts, candidates)
    for at in range(20):
        alone = simulation.model.predict(Contexts(contexts.values[:, [at]], contexts.embeddings[[at]]), candidates)
        assert np.array_equal(np.array(alone)[:, 0], np.array(together)[:, at])


def test_an_update_moves_estimates_by_their_covariances_with_its_decisions(simulation):
    """The covariances are taken whole here, where a prediction keeps their parts apart."""
    model, later = simulation.model, simulation.model.update
    inputs, fitted = model.encode(*questions(simulation)), model.additive
    before, after = fitted.predict(inputs, None), fitted.predict(inputs, Step(*later[:3]))
    for at, action in enumerate(inputs.actions):
        alike = inputs._replace(actions=np.full(20, action), described=inputs.described[[at] * 20])
        covariances = (
            alike.columns[:, : len(fitted.ridge.own)] @ later.spreads.own.T * (action == later.spreads.actions)
        )
        for table, keys, variances in zip(fitted.tables, later.spreads.keys, later.spreads.variances, strict=True):
            covariances += (table.keys(alike.values, alike.actions)[:, None] == keys) * variances
        covariances += fitted.catalogue.terms(alike.columns, alike.described) @ later.spreads.terms.T
        assert after[0][:, at] == pytest.approx(before[0][:, at] + covariances @ later.shifts, abs=1e-6)
        explained = (covariances @ later.precisions * covariances).sum(1)
        assert after[1][:, at] == pytest.approx(before[1][:, at] - explained, abs=1e-6) and explained.max() > 1e-4


def test_an_update_comes_close_to_a_new_fit():
    dice, simulation = np.random.default_rng(0), Simulation(2, 60 * np.arange(400), {"topic": np.zeros(400, str)})
    simulation.actions[:] = (np.arange(400) % 20 == 0) | (np.arange(400) >= 370)
    for round in np.flatnonzero(dice.random(400) < np.where(np.arange(400) < 370, 0.5, 0.1)).tolist():
        simulation.tell(round, 60 * round + 30, success=True)
    means = []
    for step in lambda: simulation.refit(370, 60 * 370), simulation.catch_up, simulation.refit:
        step()
        means.append(simulation.predict([0]).means[0, 1])
    assert means[0] - means[1] > 0.1 and means[1] == pytest.approx(means[2], abs=0.06)


@pytest.mark.parametrize("as_actions", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_items_that_were_each_seen_once_are_alike(as_actions, seed):
    dice, items = np.random.default_rng(seed), np.arange(200)
    simulation = Simulation(200 if as_actions else 1, 60 * items, None if as_actions else {"item": items.astype(str)})
    simulation.actions[:] = items * as_actions
    for round in items.tolist():
        simulation.tell(round, 60 * round + 1, success=dice.random() < 0.11)
    simulation.refit()
    predicted = simulation.predict(items)
    assert predicted.means.max() < 0.3 and predicted.chances.max() < 0.3


@pytest.mark.parametrize("seed", range(3))
def test_an_action_that_recovers_gets_its_traffic_back(seed):
    shares = play_incident(seed, down=[0], rounds=100, after=500)
    assert shares[50:100].mean() < 0.2 and shares[100:].mean() > 0.5


@pytest.mark.parametrize("is_by_rule", [False, True])
def test_intervals_hold_the_truth_and_extrapolations_are_named(is_by_rule):
    holds, _, never_given, said = np.swapaxes([coverage(seed, is_by_rule) for seed in range(4)], 0, 1) > 0
    assert holds[~never_given].mean() >= 0.92 and said[~never_given].mean() < 0.02
    assert not is_by_rule or (holds[never_given].mean() >= 0.92 and said[never_given].mean() > 0.6)


def test_the_learner_loads_without_scikit_learn():
    code = "import sys, gesa.learning; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
