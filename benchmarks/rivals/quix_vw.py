"""Vowpal Wabbit inside Quix Streams: python -m benchmarks.rivals.quix_vw HISTORY [loop]

It answers queries from a model that has learned the history. In the loop it also joins actions with their outcomes,
publishes the episodes, and learns from them. It writes to no store.
"""

import json
import os
import random
import sys
from pathlib import Path

from quixstreams import Application
from vowpalwabbit import Workspace

from benchmarks.learning.players import VOWPAL_WABBIT
from benchmarks.rivals.common import ACTIONS, KAFKA, OUTCOMES, OUTPUT, by_id, tell

PREFIX = os.environ["GESA_PREFIX"]

model = Workspace(f"--cb_explore_adf -q sa --quiet {VOWPAL_WABBIT['VW SquareCB']}")


def lines(context, candidates):
    shared = "shared |s " + " ".join([f"{name}:{value}" for name, value in context["features"].items()])
    return [shared, *[f"|a {each}" for each in candidates]]


def decide(query):
    candidates = query["candidates"]
    chances = model.predict(lines(query["context"], candidates))
    [at] = random.choices(range(len(chances)), chances)
    action = {"type": candidates[at], "probability": chances[at], "candidates": candidates}
    return {"queryId": query["id"], "event": {"id": query["id"], "context": query["context"], "action": action}}


def learn(episode):
    action = episode["action"]
    given, at = lines(episode["context"], action["candidates"]), action["candidates"].index(action["type"]) + 1
    given[at] = f"0:{-episode['outcome']['success']}:{action['probability']} {given[at]}"
    model.learn(given)


for line in Path(sys.argv[1]).read_text().splitlines():
    learn(json.loads(line))
app = Application(
    KAFKA,
    consumer_group=f"{PREFIX}.query",
    auto_offset_reset="earliest",
    commit_interval=1,
    consumer_extra_config={"fetch.queue.backoff.ms": 10, "session.timeout.ms": 60_000},
    loglevel="ERROR",
)
app.dataframe(app.topic(f"{PREFIX}.queries")).apply(decide).to_topic(app.topic(f"{PREFIX}.recommendations"))
if "loop" in sys.argv:
    halves = app.dataframe(app.topic(ACTIONS)).concat(app.dataframe(app.topic(OUTCOMES)))
    halves.apply(by_id, stateful=True).filter(bool).update(learn).to_topic(app.topic(OUTPUT))
tell("started")
app.run()
