"""The index against a ClickHouse scan of a narrow table made for the purpose, and their agreement."""

import random
import statistics
import time
import tracemalloc

from benchmarks.harness import installation_on, print_table, progress
from benchmarks.workload import wait_for_merges
from gesa.installation import connect_installation
from gesa.messages.events import Context
from gesa.messages.queries import RetrieveQuery
from gesa.messages.times import DAY, from_micros
from gesa.query.domain_cache import DomainCache
from gesa.query.retrieve import find_similar
from gesa.settings import load_settings

NOW = 20_000 * DAY
LIMIT = 20
_QUERIES = 30
_MEMORY_SAMPLE = 100_000

_SCAN = f"""
    SELECT n FROM narrow
    ORDER BY (0.3 + 0.25 * greatest(0, 1 - abs(drift - {{drift:Float64}}) / 100)
        + 0.2 * if(dimension = {{dimension:String}}, 1, 0.5)
        + 0.15 * greatest(0, 1 - abs(temperature - {{temperature:Float64}}) / 100) + 0.1 * success)
        * exp((timestamp - {NOW}) / {90 * DAY}) DESC
    LIMIT {LIMIT}
"""


def store_episodes(installation, count, days):
    installation.clickhouse.command(
        """CREATE TABLE narrow (n UInt32, id String, timestamp Int64,
        dimension LowCardinality(String), drift UInt8, temperature UInt8, success Bool)
        ENGINE = MergeTree ORDER BY n"""
    )
    installation.clickhouse.command(
        f"""INSERT INTO narrow SELECT number, toString(generateUUIDv4(number)),
        {NOW} - number * {round(days * DAY / count)}, 'd' || toString(rand(1) % 6), rand(2) % 100, rand(3) % 100,
        rand(4) % 10 < 6 FROM numbers({count})"""
    )
    installation.clickhouse.command(
        """INSERT INTO episodes (domain, timestamp, id, action_revision, state, action_type, outcome_revision,
            observed, body)
        WITH 'bench' AS domain,
            '"' || replace(toString(fromUnixTimestamp64Micro(timestamp, 'UTC')), ' ', 'T') || 'Z"' AS time
        SELECT domain, timestamp, id, 1, 'complete', 'act' || toString(n % 10) AS type, 1, timestamp, concat(
            '{"id":"', id, '","timestamp":', time, ',"sessionId":"s","baseWeight":1,"actionRevision":1,',
            '"context":{"domain":"', domain, '","dimension":"', dimension, '"},"action":{"type":"', type, '"},',
            '"driftBefore":', drift, ',"temperature":', temperature, ',"outcome":{"episodeId":"", "success":', success,
            ',"reward":', toUInt8(success), ',"observedAt":', time, ',"revision":1}}')
        FROM narrow"""
    )
    wait_for_merges(installation)


def measure(stack, options):
    count = options.history // 10
    cases = {
        "a year": (count, 365, 6),
        "ten years": (10 * count, 3650, 6),
        "an hour": (count, 1 / 24, 6),
        "an hour and none of the dimension": (count, 1 / 24, 0),
    }
    rows = []
    for name, (episodes, days, dimensions) in cases.items():
        with installation_on(stack) as installation:
            progress(f"storing and loading {episodes:,} episodes over {name}")
            store_episodes(installation, episodes, days)
            rows.append([f"{episodes:,} over {name}", *_compare(installation, dimensions)])
    print_table(["Episodes", "First load, s", "Index, ms", "Scan, ms", "Scan / index"], rows)
    print(f"\nIndex memory: {_bytes_an_episode(stack):.0f} bytes an episode, with 36-byte ids")


def _compare(installation, dimensions):
    settings = load_settings(installation.env)
    stores = connect_installation(settings, settings.partitions)
    memory = DomainCache(stores, settings)
    loading, _ = _timed(memory.index, "", "bench")
    dice = random.Random(0)
    wishes = [
        {"drift": dice.randrange(100), "temperature": dice.randrange(100)}
        | {"dimension": f"d{dice.randrange(dimensions)}" if dimensions else "another"}
        for _ in range(_QUERIES)
    ]
    ours = [_timed(find_similar, _as_query(wish), memory, settings) for wish in wishes]
    theirs = [_timed(installation.clickhouse.query, _SCAN, wish) for wish in wishes]
    for (_, hits), (_, scanned) in zip(ours, theirs, strict=True):
        numbers = [n for (n,) in scanned.result_rows]
        ids = dict(
            installation.clickhouse.query(
                "SELECT n, id FROM narrow WHERE n IN {n:Array(UInt32)}", {"n": numbers}
            ).result_rows
        )
        assert [hit.id for hit in hits] == [ids[n] for n in numbers] and len(hits) == LIMIT
    index, scan = (statistics.median(seconds for seconds, _ in timings) * 1000 for timings in (ours, theirs))
    return f"{loading:.0f}", f"{index:.2f}", f"{scan:.0f}", f"{scan / index:.0f}"


def _bytes_an_episode(stack):
    """As the allocator sees it, not as the index counts it."""
    with installation_on(stack) as installation:
        store_episodes(installation, _MEMORY_SAMPLE, 365)
        settings = load_settings(installation.env)
        memory = DomainCache(connect_installation(settings, settings.partitions), settings)
        tracemalloc.start()
        memory.index("", "bench")
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return held / _MEMORY_SAMPLE


def _as_query(wish):
    context = Context("bench", wish["dimension"], wish["drift"])
    return RetrieveQuery(context, LIMIT, wish["temperature"], "success", as_of=from_micros(NOW))


def _timed(function, *arguments):
    began = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - began, result
