"""A learner of your own: a table of means for each topic and action.

The setting `policy = "own_policy:fit"` names it, by a module that Python can import. gesa hands it the decisions, and
turns its estimates into exact probabilities.
"""

import random
import tempfile

import numpy as np

import gesa
from gesa.learning import expected_rewards


class Table:
    def __init__(self, dataset):
        # These allow for silence and for late outcomes. `dataset.news` has the outcomes as they came.
        self.rewards, self.weights = expected_rewards(dataset)
        self.topic = dataset.features.names.index("topic")
        self.topics, self.actions = dataset.features.values[self.topic], dataset.actions
        self.mean = np.average(self.rewards, weights=self.weights)

    def predict(self, contexts, candidates):
        """Returns means and their variances, each by context and candidate."""
        in_topic = contexts.values[self.topic, :, None] == self.topics
        took_action = candidates.actions == self.actions[:, None]
        counts = (in_topic * self.weights) @ took_action + 1
        means = ((in_topic * self.weights * self.rewards) @ took_action + self.mean) / counts
        return means, self.mean * (1 - self.mean) / counts


def fit(dataset):
    return Table(dataset)


if __name__ == "__main__":
    dice, best = random.Random(0), {"billing": "finance", "access": "security"}
    settings = {"tickets": {"policy": "own_policy:fit"}}
    with tempfile.TemporaryDirectory() as folder, gesa.open(folder, domains=settings) as memory:

        def ask(topic, **fields):
            return memory.recommend({"domain": "tickets", "features": {"topic": topic}}, list(best.values()), **fields)

        for number in range(400):
            advice = ask(topic := dice.choice(list(best)), id=str(number))
            memory.record_action(advice.event)
            if dice.random() < (0.7 if advice.strategy.type == best[topic] else 0.2):  # only good news is reported
                memory.record_outcome({"episodeId": advice.event.id, "success": True})
        for topic in best:
            leader = ask(topic).alternatives_considered[0]
            print(f"{topic} -> {leader.type}, expecting {leader.expected_reward:.2f}")
