"""Ordinary histories, in which the best action depends on a topic and something else goes on besides."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tests.support.simulation import Simulation

DAY = 86_400
LATE = 50  # rounds, in live play


class World(NamedTuple):
    """Functions take the share of the history that has passed, from 0 to 1."""

    size: int = 4000
    topics: int = 8
    actions: int = 4
    days: float = 20
    good: float = 0.7
    bad: float = 0.4
    level: Callable = lambda passed: 1  # multiplies every chance
    moved: Callable = lambda passed, topic: 0  # how far the best has passed to the next action, from 0 to 1
    broken: Callable = lambda passed: False  # whether action 0 always fails
    spread: float = 0  # of the log of what a success pays
    one_best: bool = False
    numeric: bool = False  # the topic is a range of a number
    idle: int = 0  # features that mean nothing
    spoil: Callable = lambda events: events
    recent: float = 1  # the share of the history that the table of means is told to read

    def chances(self, passed, topic, *, usual=False):
        best = 0 if self.one_best else topic % self.actions
        chances, moved = np.full(self.actions, self.bad), self.moved(passed, topic)
        chances[[best, (best + 1) % self.actions]] += (self.good - self.bad) * np.array([1 - moved, moved])
        chances[0] *= not self.broken(passed)
        return chances if usual else chances * self.level(passed)

    def features(self, topic, dice, place=0.5):
        own = {"size": 100 * (topic + place)} if self.numeric else {"topic": f"t{topic}"}
        return own | {f"x{n}": dice.normal() if n % 2 else f"v{dice.integers(5)}" for n in range(self.idle)}


def _sorted_by(key):
    """As a table without times is loaded."""

    def spoil(events):
        for event in events:
            del event["timestamp"], event["outcome"]["observedAt"]
        return sorted(events, key=key)

    return spoil


def _last(count, change):
    def spoil(events):
        for event in events[-count:]:
            change(event)
        return events

    return spoil


def _after(share, then, before=0):
    return lambda passed, *_: then if passed > share else before


REPORTED = {
    "control": World(),
    "sorted by action": World(one_best=True, spoil=_sorted_by(lambda event: event["action"]["type"])),
    "successes first": World(spoil=_sorted_by(lambda event: -event["outcome"]["reward"])),
    "nightly dip": World(level=lambda passed: 0.25 if (1 - passed) * 20 % 1 < 10 / 24 else 1),
    "short outage": World(level=_after(0.985, 0, 1)),
    "slow season": World(level=_after(0.95, 0.4, 1)),
    "one reward of -9999": World(spoil=_last(1, lambda event: event["outcome"].update(reward=-9999))),
    "three wrong clocks": World(spoil=_last(3, lambda event: event.update(timestamp=time.time() + 730 * DAY))),
    "400 topics": World(size=40_000, topics=400),
    "rare clicks": World(size=100_000, good=0.04, bad=0.025),
    "skewed revenue": World(size=10_000, spread=1.5),
    "one action breaks": World(broken=_after(0.925, True), recent=0.075),
    "all change": World(moved=_after(0.75, 1), recent=0.25),
}
VARIATIONS = {
    "small": World(size=1000),
    "ten actions": World(size=12_000, topics=20, actions=10),
    "idle features": World(idle=12),
    "a number": World(numeric=True),
    "a number, slow season": World(numeric=True, idle=4, level=_after(0.9, 0.4, 1)),
    "a number, all change": World(numeric=True, moved=_after(0.7, 1), recent=0.3),
    "weekly cycle": World(size=8000, days=70, level=lambda passed: 0.35 if (1 - passed) * 70 % 7 < 2 else 1),
    "long outage": World(level=_after(0.85, 0, 1)),
    "boom": World(good=0.35, bad=0.2, size=8000, level=_after(0.9, 2.5, 1)),
    "slow decline": World(size=8000, level=lambda passed: 1 - 0.7 * passed),
    "gradual drift": World(size=8000, moved=lambda passed, _: min(max(2 * passed - 0.7, 0), 1), recent=0.25),
    "two topics change": World(moved=lambda passed, topic: passed > 0.7 and topic < 2, recent=0.3),
    "all change, large": World(size=30_000, moved=_after(0.95, 1), recent=0.05),
    "dips and a change": World(
        size=8000, level=lambda passed: 0.3 if passed * 20 % 1 > 0.6 else 1, moved=_after(0.7, 1), recent=0.3
    ),
}
WORLDS = REPORTED | VARIATIONS


class Story:
    """One run of a world, which ends now."""

    def __init__(self, world, domain, seed):
        self._world, self._domain, self._end = world, domain, time.time()
        self._dice = dice = np.random.default_rng(seed)
        self._types = [f"a{number}" for number in range(world.actions)]
        self._topics = dice.integers(world.topics, size=world.size).tolist()
        self._taken = dice.integers(world.actions, size=world.size).tolist()
        chances = np.array([world.chances(at / world.size, topic) for at, topic in enumerate(self._topics)])
        pay = dice.lognormal(3, world.spread, (world.size, 1)) if world.spread else 1.0
        self._rewards = (dice.random(chances.shape) < chances) * pay

    def load(self, memory):
        """Actions that were taken at random."""
        events = [
            {"id": self._id(at), "timestamp": self._time(at), "context": self._context(at)}
            | {"action": {"type": self._types[taken]}}
            | {"outcome": {"reward": self._rewards[at, taken].item(), "observedAt": self._time(at)}}
            for at, taken in enumerate(self._taken)
        ]
        for event in self._world.spoil(events):
            memory.record_action(event)

    def simulate(self, is_live):
        """Does the same on arrays, or follows the advice. Returns what `score` does."""
        simulation, tell = self._simulation(LATE * is_live)
        if is_live:
            simulation.play(self._dice, tell)
        else:
            simulation.actions[:] = self._taken
            for at, action in enumerate(self._taken):
                tell(at, action)
        simulation.refit()
        rounds = self._world.size + np.arange(self._world.topics)
        return self._share_right(simulation.predict(rounds).means.argmax(1)), self._drawn(simulation.chances(rounds))

    def play(self):
        """Follows the advice, and returns the share of the attainable gain that its draws were to earn."""
        simulation, tell = self._simulation(LATE)
        worths = np.array([self._world.chances(at / self._world.size, topic) for at, topic in enumerate(self._topics)])
        earned = (simulation.play(self._dice, tell) * worths).sum(1)
        return float((earned - worths.mean(1)).sum() / (worths.max(1) - worths.mean(1)).sum())

    def _simulation(self, late):
        world, count = self._world, self._world.size
        rows = [self._context(at)["features"] for at in range(count)]
        rows += [world.features(topic, self._dice) for topic in range(world.topics)]
        times = [self._time(at) for at in range(count)]
        simulation = Simulation(world.actions, times, {name: [row[name] for row in rows] for name in rows[0]})

        def tell(at, action):
            simulation.tell(at, self._time(min(at + late, count)), self._rewards[at, action].item())

        return simulation, tell

    def score(self, memory):
        """Returns the share of topics whose leading action is a best one, and the share of draws that are."""
        contexts = [self._world.features(topic, self._dice) for topic in range(self._world.topics)]
        replies = [memory.recommend({"domain": self._domain, "features": each}, self._types) for each in contexts]
        options = [each.alternatives_considered for each in replies]
        chances = [[each.probability for each in sorted(own, key=lambda each: int(each.type[1:]))] for own in options]
        return self._share_right([self._types.index(own[0].type) for own in options]), self._drawn(chances)

    def score_of_table(self):
        """The same for a table of means, which is given the topics and the random actions."""
        rows = np.arange(round((1 - self._world.recent) * self._world.size), self._world.size)
        cells = np.array(self._topics)[rows], np.array(self._taken)[rows]
        sums, counts = np.zeros((2, self._world.topics, self._world.actions))
        np.add.at(sums, cells, self._rewards[rows, cells[1]])
        np.add.at(counts, cells, 1)
        return self._share_right((sums / np.maximum(counts, 1)).argmax(1))

    def _share_right(self, leaders):
        return self._drawn(np.eye(self._world.actions)[leaders])

    def _drawn(self, chances):
        truths = np.array([self._world.chances(1, topic, usual=True) for topic in range(self._world.topics)])
        return float((np.array(chances) * (truths == truths.max(1, keepdims=True))).sum(1).mean())

    def _id(self, at):
        return f"{self._domain}-{at}"

    def _time(self, at):
        return self._end - self._world.days * DAY * (1 - at / self._world.size)

    def _context(self, at):
        return {
            "domain": self._domain,
            "features": self._world.features(self._topics[at], self._dice, self._dice.random()),
        }
