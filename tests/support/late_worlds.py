"""Worlds in which outcomes come late, in parts or not at all. The best of three actions depends on a topic."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tests.support.simulation import Simulation

DAY = 86_400
TOPICS = 4


class LateWorld(NamedTuple):
    """The functions take whether the action is the best one, and the day."""

    worth: Callable  # the mean reward
    news: Callable  # takes dice first, and gives pairs of the days that an outcome takes and its fields
    wait: float  # the days that the table is told to wait
    silence: float | None = 0.0  # what the table is told that silence is worth, if anything
    settings: dict | None = None
    days: float = 60
    decisions: int = 6000
    context: str = "topic"  # or "numbers" or "embedding"
    actions: int = 3  # more are a catalogue, in which every third is of one kind


def _maybe(dice, chance, late, **outcome):
    return [(late, outcome)] if dice.random() < chance else []


def _either(best, other):
    return lambda is_best, day: best if is_best else other


def _rated(chance, wait=0.01, **fields):
    """Every decision gets a success or a failure at once."""
    return LateWorld(chance, lambda dice, *at: [(0.001, {"success": dice.random() < chance(*at)})], wait, **fields)


def _clicks(dice, is_best, day):
    return _maybe(dice, _CLICKS(is_best, day), dice.exponential(0.02), success=True)


def _orders(dice, is_best, day):
    return _maybe(dice, _CLICKS(is_best, day), dice.exponential(1), reward=dice.gamma(9, (40 if is_best else 50) / 9))


def _complaints(dice, is_best, _):
    return _maybe(dice, 0.08 if is_best else 0.2, dice.exponential(1), success=False)


def _cost_and_order(dice, is_best, _):
    cost = _maybe(dice, is_best, 0, part="cost", reward=-1)
    return cost + _maybe(dice, 0.25 if is_best else 0.1, dice.uniform(2, 8), part="order", reward=100)


def _slow_best(dice, is_best, _):
    return _maybe(dice, 0.3 if is_best else 0.15, dice.uniform(5, 9) if is_best else dice.uniform(0, 1), success=True)


def _refunds(dice, is_best, _):
    sold = _maybe(dice, 0.2 if is_best else 0.32, dice.uniform(0, 1), part="order", reward=50)
    return sold + _maybe(dice, 0.75 * len(sold) * (not is_best), dice.uniform(3, 7), part="refund", reward=-50)


def _thumbs(dice, is_best, _):
    return _maybe(dice, 0.15 if is_best else 0.3, 0.001, success=dice.random() < (0.8 if is_best else 0.5))


_CLICKS = _either(0.2, 0.08)
_ORDERS = LateWorld(_either(8, 4), _orders, 4)
LATE_WORLDS = {
    "all news, at once": _rated(_CLICKS),
    "clicks only": LateWorld(_CLICKS, _clicks, 0.1),
    "orders only; the rarer are larger": _ORDERS,
    "bad news only": LateWorld(_either(0.92, 0.8), _complaints, 4, silence=1.0),
    "a deadline far beyond the clicks": LateWorld(_CLICKS, _clicks, 0.1, settings={"outcome_deadline": "90d"}),
    "the cost now, the order later": LateWorld(_either(24, 10), _cost_and_order, 8),
    "the best is the slowest": LateWorld(_either(0.3, 0.15), _slow_best, 9, days=90),
    "orders, then refunds": LateWorld(_either(10, 4), _refunds, 7),
    "thumbs from few, and more from the unhappy": LateWorld(_either(0.8, 0.5), _thumbs, 0.01, silence=None),
    "no clicks are reported for three days": LateWorld(
        _CLICKS, lambda dice, is_best, day: [] if 38 < day < 41 else _clicks(dice, is_best, day), 0.1
    ),
    "the best fails for a day, and recovers": _rated(
        lambda is_best, day: 0.85 * (not 35 < day < 36) if is_best else 0.7
    ),
    "a dip for all, every night": _rated(
        lambda is_best, day: (0.7 if is_best else 0.4) * (0.1 if day % 1 < 0.3 else 1), days=12
    ),
    "orders, and the topic is a number among idle ones": _ORDERS._replace(context="numbers"),
    "orders, and the topic is in an embedding": _ORDERS._replace(context="embedding"),
    "orders, among a catalogue of 30": _ORDERS._replace(actions=30),
}


class Visits:
    """One run's contexts. A score is the share of the attainable gain: 0 for a uniform draw, 1 for the best action."""

    def __init__(self, world, seed):
        self.world, self.dice = world, np.random.default_rng(seed)
        self.days = np.arange(world.decisions) * world.days / world.decisions
        self.topics = self.dice.integers(TOPICS, size=world.decisions)

    def news(self, round, action):
        return self.world.news(self.dice, action % 3 == self.topics[round] % 3, self.days[round])

    def gains(self, actions):
        worths = np.array([[self.world.worth(is_best, day) for is_best in (False, True)] for day in self.days])
        earned, mean = worths[np.arange(len(actions)), (actions % 3 == self.topics % 3) * 1], worths @ [2 / 3, 1 / 3]
        return (earned - mean) / (worths.max(1) - mean)

    def by_learner(self):
        world, dice, count = self.world, self.dice, self.world.decisions
        columns, embeddings = {"topic": self.topics.astype(str)}, None
        if world.context == "numbers":
            columns = {"size": self.topics + dice.random(count)} | {f"x{n}": dice.normal(size=count) for n in range(3)}
        elif world.context == "embedding":
            vectors = dice.normal(size=(TOPICS, 48))[self.topics] + dice.normal(size=(count, 48))
            columns, embeddings = {}, vectors.astype(np.float32)
        offers = {"kind": (np.arange(30) % 3).astype(str), "price": dice.random(30)} if world.actions > 3 else None
        silence = "failure" if world.settings else "auto"
        simulation = Simulation(world.actions, self.days * DAY, columns, embeddings, offers, silence=silence)

        def tell(round, action):
            for late, outcome in self.news(round, action):
                simulation.tell(round, (self.days[round] + late) * DAY, **outcome)

        simulation.play(dice, tell)
        return self.gains(simulation.actions)

    def by_table(self):
        """Thompson sampling on a table of topics by the three kinds of action, which waits as long as it is told to."""
        world, cells, actions, results, settled = self.world, np.zeros((TOPICS, 3, 3)), [], [], 0
        for round, (day, topic) in enumerate(zip(self.days.tolist(), self.topics.tolist(), strict=True)):
            while self.days[settled] + world.wait <= day:
                heard = [
                    each.get("reward", each.get("success")) for late, each in results[settled] if late <= world.wait
                ]
                if (reward := sum(heard) if heard else world.silence) is not None:
                    cells[self.topics[settled], actions[settled]] += 1, reward, reward**2
                settled += 1
            count, total, squares = cells.sum((0, 1)) + 1e-9
            mean, spread = total / count, max(squares / count - (total / count) ** 2, 0.01) ** 0.5
            counts = cells[topic, :, 0] + 1
            actions.append(int(self.dice.normal((cells[topic, :, 1] + mean) / counts, spread / counts**0.5).argmax()))
            results.append(self.news(round, actions[-1]))
        return self.gains(np.array(actions))
