"""What the rivals share: their topics, and a batched sink into the same two stores that gesa writes."""

import os
import sys

import clickhouse_connect
import redis
from hiredis import pack_command

KAFKA = os.environ["GESA_KAFKA"]
ACTIONS, OUTCOMES = (f"{os.environ['GESA_PREFIX']}.{name}" for name in ("actions", "outcomes"))
OUTPUT = f"{os.environ['GESA_PREFIX']}.episodes"
GROUP = f"{os.environ['GESA_PREFIX']}.join"

_WEEK = 7 * 86_400


def tell(state):
    print(state, file=sys.__stdout__, flush=True)


def by_id(half, state):
    waiting = state.get("waiting")
    if waiting is None:
        state.set("waiting", half)
        return None
    state.delete("waiting")
    action, outcome = (half, waiting) if "id" in half else (waiting, half)
    return action | {"outcome": outcome}


class Stores:
    def __init__(self):
        self.written = 0
        self._prefix = os.environ["GESA_PREFIX"]
        self._clickhouse = clickhouse_connect.get_client(
            dsn=os.environ["GESA_CLICKHOUSE_URL"], database=self._prefix, compress=False, autogenerate_session_id=False
        )
        self._clickhouse.command(
            """CREATE TABLE IF NOT EXISTS rival (id String, body String) ENGINE = ReplacingMergeTree ORDER BY id
            SETTINGS fsync_after_insert = 1, fsync_part_directory = 1"""
        )
        self._redis = redis.Redis.from_url(os.environ["GESA_REDIS_URL"])

    def write(self, ids, bodies):
        if ids:
            self._clickhouse.insert(
                "rival",
                [ids, bodies],
                ["id", "body"],
                column_type_names=["String", "String"],
                column_oriented=True,
                settings={"async_insert": 0},
            )
            stem, pairs = f"{self._prefix}:", [None] * (2 * len(ids))
            pairs[::2], pairs[1::2] = [stem + id for id in ids], bodies
            connection = self._redis.connection_pool.get_connection()  # as gesa does, to skip redis-py's packing
            connection.send_packed_command([pack_command(("MSETEX", len(ids), *pairs, "EX", _WEEK))])
            connection.read_response()
            self._redis.connection_pool.release(connection)
            self.written += len(ids)
