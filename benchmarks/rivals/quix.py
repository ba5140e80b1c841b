"""Quix Streams, with RocksDB state and its changelog: python -m benchmarks.rivals.quix WORK [only-publishing]

Its own joins expire by time, so the join by id is a stateful step. The one by subject is its as-of join.
"""

import sys

from quixstreams import Application
from quixstreams.models import Serializer
from quixstreams.sinks import BaseSink
from quixstreams.utils.json import dumps

from benchmarks.rivals.common import ACTIONS, GROUP, KAFKA, OUTCOMES, OUTPUT, Stores, by_id, tell


def in_parts(event, state):
    episode = state.get("episode") or {"parts": {}}
    episode |= event if "id" in event else {"parts": episode["parts"] | {event["part"]: event}}
    state.set("episode", episode)
    parts = list(episode.pop("parts").values())
    return (
        "id" in episode and parts and episode | {"outcome": {"reward": sum(p["reward"] for p in parts), "parts": parts}}
    )


def credited(outcome, action):
    return action | {"outcome": {"reward": outcome["reward"], "parts": [outcome]}}


class Body(Serializer):
    def __call__(self, value, ctx):
        return value[1]


class StoreSink(BaseSink):
    """One insert for each checkpoint, of the bytes that were made for the topic."""

    def setup(self):
        self._stores, self._ids, self._bodies = Stores(), [], []

    def add(self, value, key, timestamp, headers, topic, partition, offset):
        self._ids.append(value[0])
        self._bodies.append(value[1])

    def flush(self):
        self._stores.write(self._ids, self._bodies)
        self._ids, self._bodies = [], []


app = Application(
    KAFKA,
    consumer_group=GROUP,
    auto_offset_reset="earliest",
    commit_interval=1,
    # The default backoff of a second would leave it idle. It is held still while a backlog is sent.
    consumer_extra_config={"fetch.queue.backoff.ms": 10, "session.timeout.ms": 60_000},
    loglevel="ERROR",
)
actions, outcomes = app.dataframe(app.topic(ACTIONS)), app.dataframe(app.topic(OUTCOMES))
if sys.argv[1] == "by subject":
    episodes = outcomes.join_asof(actions, on_merge=credited).filter(bool)
else:
    episodes = (
        actions.concat(outcomes).apply(in_parts if sys.argv[1] == "in parts" else by_id, stateful=True).filter(bool)
    )
published = episodes.apply(lambda each: (each["id"], dumps(each))).to_topic(app.topic(OUTPUT, value_serializer=Body()))
if "only-publishing" not in sys.argv:
    published.sink(StoreSink())
tell("started")
app.run()
