"""The world of late orders through the public API: by subject, from real text, and in a log that ended months ago."""

import heapq
from itertools import product

import numpy as np

from benchmarks.harness import print_table
from benchmarks.learning.common import START, empty_memory, run_all
from benchmarks.learning.texts import read_task
from tests.support.late_worlds import DAY, LATE_WORLDS, TOPICS, Visits

_WORLD = LATE_WORLDS["orders only; the rarer are larger"]
_ACTIONS = ["0", "1", "2"]
_CUSTOMERS = 1500  # each comes back after 15 days


def _play(visits, memory, choose, *, by_subject=False):
    """`choose(round, time)` records an action, and returns it. Outcomes are recorded when their time has come."""
    due, actions = [], []
    for round, time in enumerate((START + visits.days * DAY).tolist()):
        while due and due[0][0] <= time:
            observed, of, outcome = heapq.heappop(due)
            where = {"id": f"o{of}", "domain": "shop", "subject": f"c{of % _CUSTOMERS}"}
            memory.record_outcome(
                (where if by_subject else {"episodeId": str(of)}) | outcome | {"observedAt": observed}
            )
        actions.append(choose(round, time))
        for late, outcome in visits.news(round, actions[-1]):
            heapq.heappush(due, (time + late * DAY, round, outcome))
    return np.array(actions)


def _live(visits, memory, contexts, *, by_subject=False):
    def choose(round, time):
        ids = {"id": f"q{round}", "episode_id": str(round), "subject": f"c{round % _CUSTOMERS}"}
        advice = memory.recommend({"domain": "shop"} | contexts[round], _ACTIONS, as_of=time, **ids)
        memory.record_action(advice.event)
        return int(advice.strategy.type)

    return visits.gains(_play(visits, memory, choose, by_subject=by_subject))[-len(contexts) // 3 :].mean()


def by_subject(visits, memory):
    return _live(visits, memory, [{"features": {"topic": f"t{each}"}} for each in visits.topics], by_subject=True)


def from_text(visits, memory):
    """Each topic is an intent of a bank's customers."""
    texts, intents, _ = read_task("banking")
    questions = [np.flatnonzero(each) for each in intents.T[visits.dice.permutation(intents.shape[1])[:TOPICS]]]
    return _live(visits, memory, [{"text": texts[visits.dice.choice(questions[each])]} for each in visits.topics])


def ended_months_ago(visits, memory):
    """The log is of random choices. The score is that of what is drawn today."""

    def choose(round, time):
        action, context = (
            int(visits.dice.integers(3)),
            {"domain": "shop", "features": {"topic": f"t{visits.topics[round]}"}},
        )
        memory.record_action({"id": str(round), "timestamp": time, "context": context, "action": {"type": str(action)}})
        return action

    _play(visits, memory, choose)
    replies = [memory.recommend({"domain": "shop", "features": {"topic": f"t{at}"}}, _ACTIONS) for at in range(TOPICS)]
    chances = [{each.type: each.probability for each in reply.alternatives_considered} for reply in replies]
    return 1.5 * np.mean([own[str(topic % 3)] for topic, own in enumerate(chances)]) - 0.5


WAYS = {
    "outcomes by subject": by_subject,
    "the topic is in a text": from_text,
    "the log ended months ago": ended_months_ago,
}


def trial(name, seed):
    with empty_memory() as memory:
        return WAYS[name](Visits(_WORLD, seed), memory), Visits(_WORLD, seed).by_table()[
            -_WORLD.decisions // 3 :
        ].mean()


def measure(options):
    names = options.only or list(WAYS)
    scores = np.reshape(run_all(trial, product(names, range(options.seeds)), options), (len(names), -1, 2)).mean(1)
    rows = [[name, *(f"{each:.2f}" for each in row)] for name, row in zip(names, scores, strict=True)]
    print_table(["Late orders", "gesa, last third", "Table"], rows)
