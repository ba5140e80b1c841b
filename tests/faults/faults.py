"""Each fault is a function of a scene, and returns at the moment when the fault ends."""

import random
import signal
from functools import partial
from pathlib import Path

import psutil
from confluent_kafka.admin import NewPartitions

from tests.faults.rigged_worker import STEPS
from tests.faults.tenants import KEPT_DAYS
from tests.support.damage import damaged
from tests.support.waiting import until
from tests.tenants.model import DAY

_ERASURE_SECONDS = 900  # it rewrites every table; the limit only ends a run that has failed


def _assignments(scene):
    return sum(worker.log_file.read_text().count("has partitions") for worker in scene.joiners)


def clickhouse_is(scene, mode, requests, counted_as=None):
    target = scene.proxy.requests[counted_as or mode] + requests
    scene.proxy.mode = mode
    until(lambda: scene.proxy.requests[counted_as or mode] >= target, what=f"requests to a {mode} ClickHouse")


def restart(server):
    server.start()
    server.wait_until_listening()


def _fail(step, code, scene):
    victim = scene.joiners[0]
    scene.installation.rig(victim, step)
    scene.expect_exit(victim, code)
    scene.start("join", wait=False)


KILLS = {f"kill -9 after: {step}": partial(_fail, step, -signal.SIGKILL) for step in STEPS}


def agent_raises(scene):
    _fail("bug", 1, scene)


def background_task_dies(scene):
    _fail("lose a background task", 1, scene)


def faust_drops_deliveries(scene):
    for worker in [*scene.joiners, *scene.answerers]:
        scene.installation.rig(worker, "drop a delivery")


def query_worker_killed(scene):
    scene.answerers.pop().kill()
    scene.start("query", wait=False)


def workers_join_and_leave(scene):
    scene.start("join")
    scene.let_traffic_pass()
    scene.terminate(scene.joiners[0])


def _freeze(scene):
    """In mid-batch, between deciding and writing, and until the others have taken its partitions."""
    victim = scene.joiners.pop(0)
    scene.installation.rig(victim, "freeze after lookup")
    until(lambda: psutil.Process(victim.process.pid).status() == psutil.STATUS_STOPPED)
    scene.catch_up()
    return victim


def worker_frozen(scene):
    victim = _freeze(scene)
    victim.process.send_signal(signal.SIGCONT)
    scene.joiners.append(victim)


def worker_frozen_and_wakes_alone(scene):
    """An empty group accepts commits from anyone."""
    victim = _freeze(scene)
    scene.terminate(*scene.joiners)
    scene.let_traffic_pass()
    victim.process.send_signal(signal.SIGCONT)
    scene.joiners.append(victim)
    scene.catch_up()
    scene.start("join", wait=False)


def clickhouse_down(scene):
    clickhouse_is(scene, "down", 20)
    scene.proxy.mode = "up"


def clickhouse_slow(scene):
    clickhouse_is(scene, "slow", 10)
    scene.proxy.mode = "up"


def clickhouse_fails_after_storing(scene):
    clickhouse_is(scene, "amnesic", 8, "lied to")
    scene.proxy.mode = "up"


def a_query_always_fails(scene):
    """Both the one that may pass and the one that lasts get their errors, and the others their answers meanwhile."""
    installation, names = scene.installation, [f"{cause}-{scene.traffic.sent}" for cause in ("too-heavy", "forbidden")]
    scene.proxy.refusals = {b"too-heavy": 241, b"forbidden": 452}
    before = installation.ends("answers")
    installation.send("queries", *({"id": name, "kind": "retrieve", "context": {"domain": name}} for name in names))

    def errors():
        return [each for each in installation.records("answers", before) if each.key().decode() in names]

    until(lambda: len({each.key() for each in errors()}) == 2, what="the error replies")
    assert all(b'"error"' in each.value() for each in errors())
    scene.proxy.refusals = {}


def clickhouse_killed(scene):
    scene.stack.clickhouse.kill()
    scene.let_traffic_pass(2)
    restart(scene.stack.clickhouse)


def rebalance_while_clickhouse_is_down(scene):
    newcomer = scene.start("join")
    clickhouse_is(scene, "down", 6)
    before = _assignments(scene)
    scene.terminate(newcomer)
    until(lambda: _assignments(scene) >= before + 1, what="a rebalance")
    scene.proxy.mode = "up"


def sigterm_while_clickhouse_hangs(scene):
    clickhouse_is(scene, "hung", len(scene.joiners) + 1)
    scene.terminate(scene.joiners[0], *scene.answerers)
    scene.start("join", wait=False)
    scene.start("query", wait=False)
    scene.proxy.mode = "up"


def redis_flushed(scene):
    scene.installation.redis.flushall()


def redis_full(scene):
    redis = scene.installation.redis
    refusals = redis.info("errorstats").get("errorstat_OOM", {"count": 0})["count"]
    redis.config_set("maxmemory-policy", "noeviction", "maxmemory", 1)
    try:
        until(lambda: redis.info("errorstats").get("errorstat_OOM", {"count": 0})["count"] > refusals)
        scene.catch_up()
    finally:
        redis.config_set("maxmemory-policy", "volatile-ttl", "maxmemory", "1gb")


def redis_down_and_back_with_old_data(scene):
    redis = scene.installation.redis
    until(redis.dbsize)
    redis.save()
    snapshot = Path(redis.config_get("dir")["dir"]) / "dump.rdb"
    scene.catch_up()
    scene.stack.redis.kill()
    try:
        scene.catch_up()
    finally:
        restart(scene.stack.redis)
    until(lambda: not redis.info("persistence")["loading"] and redis.dbsize())
    snapshot.unlink()


def redis_brings_old_copies_back(scene):
    """Of waiting actions that have since been joined or corrected, to a worker that has just started."""
    redis = scene.installation.redis
    keys = until(lambda: redis.keys(f"{scene.installation.prefix}:{{*}}::*"))[:20_000]
    copies = {key: value for key, value in zip(keys, redis.mget(keys), strict=True) if value}
    scene.let_traffic_pass()
    scene.terminate(scene.joiners[0])
    scene.start("join", wait=False)
    for _ in range(3):
        redis.mset(copies)
        scene.let_traffic_pass()


def redis_frozen(scene):
    scene.stack.redis.process.send_signal(signal.SIGSTOP)
    try:
        scene.catch_up()
    finally:
        scene.stack.redis.process.send_signal(signal.SIGCONT)


def _kafka_back(scene):
    """The fault ends when the broker serves again."""
    restart(scene.stack.kafka)
    scene.installation.ends("actions", "outcomes")


def kafka_killed(scene):
    scene.stack.kafka.kill()
    scene.let_traffic_pass(2)
    _kafka_back(scene)


def workers_stop_and_start_while_kafka_is_down(scene):
    scene.stack.kafka.kill()
    try:
        newcomer = scene.start("join", wait=False)
        scene.terminate(scene.joiners[0])
        scene.installation.wait_for_log(newcomer, "waiting: Kafka")
    finally:
        _kafka_back(scene)


def kafka_killed_while_a_worker_starts(scene):
    """The worker has reached Kafka once, and is held up by ClickHouse before it joins its group."""
    scene.proxy.mode = "down"
    newcomer = scene.start("join", wait=False)
    scene.installation.wait_for_log(newcomer, "waiting: ClickHouse")
    scene.stack.kafka.kill()
    try:
        scene.proxy.mode = "up"
        scene.installation.wait_for_log(newcomer, "waiting: Kafka")
        scene.terminate(scene.joiners[0])
    finally:
        _kafka_back(scene)


def record_damaged_on_disk(scene):
    """The broker serves it as it is, in one fetch with the sound records of other partitions."""
    installation, count = scene.installation, len(scene.joiners)
    scene.terminate(*scene.joiners)
    domain = f"damaged-{scene.traffic.sent}"
    scene.traffic.send_episodes(domain, 40, random.Random(0))
    with damaged(scene.stack.kafka, installation.topic("actions"), f'"{domain}-0"'):
        installation.wait_for_log(scene.start("join"), "Invalid CRC", times=3)
        installation.await_commits(scene.join_group, ["outcomes"])
    for _ in range(count - 1):
        scene.start("join", wait=False)


def offsets_reset_to_zero(scene):
    earlier = scene.violations()  # now, since reading everything again would mend what earlier faults lost
    assert not earlier, earlier
    scene.traffic.start()
    count = len(scene.joiners)
    scene.terminate(*scene.joiners)
    scene.installation.set_offsets(0)
    for _ in range(count):
        scene.start("join", wait=False)


def retention_deletes_unread_input(scene):
    installation, traffic, count = scene.installation, scene.traffic, len(scene.joiners)
    traffic.stop()
    scene.settle()
    scene.terminate(*scene.joiners)
    (topic, partition), end = max(installation.ends("outcomes").items(), key=lambda each: each[1])
    installation.send("outcomes", *[{"episodeId": "never read", "success": True}] * 25, partition=partition)
    installation.delete_records("outcomes", partition, end + 25)
    traffic.ledger.deleted[topic] += 25
    traffic.start()
    for _ in range(count):
        scene.start("join", wait=False)


def ids_collide(scene):
    usual, scene.traffic.collisions = scene.traffic.collisions, 1
    scene.let_traffic_pass()
    KILLS["kill -9 after: events"](scene)
    scene.traffic.collisions = usual


def _among_tenants(scene):
    group = scene.tenants.new_group()
    group.send_history()
    scene.catch_up()
    group.await_credits()
    return group


def _forget(scene, group, arguments):
    """The tenants' events are sent again all the while. The command fails if the workers lag, and is then repeated."""

    def has_succeeded():
        with group.start("forget", "--yes", *arguments) as command:
            try:
                _replay_until(scene, group, lambda: command.poll() is not None)
            finally:
                command.kill()
        return command.returncode == 0

    assert any(has_succeeded() for _ in range(3)), "gesa forget fails"


def _replay_until(scene, group, is_erased):
    def replay():
        group.send_again()
        scene.let_traffic_pass()
        return is_erased()

    until(replay, _ERASURE_SECONDS, "the erasure to end")


def _erase(kind, scene):
    group = _among_tenants(scene)
    scope, before = group.scopes[0], group.erasures()
    names = {"episode": group.ids[:4], "subject": group.subjects[:1], "domain": group.domains[:1], "scope": [scope]}[
        kind
    ]
    _forget(scene, group, [f"--{kind}={name}" for name in names] + [f"--scope={scope}"] * (kind != "scope"))
    group.check_counts(before, group.model.forget(kind, names, scope))
    group.send_outcomes("late")


ERASURES = {f"a tenant's {kind} erased": partial(_erase, kind) for kind in ("episode", "subject", "domain", "scope")}


def erasure_killed_and_run_again(scene):
    """It is the empty scope's, and a join worker is killed as well."""
    group = _among_tenants(scene)
    arguments, before = [f"--subject={group.subjects[0]}"], group.erasures()
    with group.start("forget", "--yes", *arguments) as command:
        try:
            until(lambda: group.erasures().keys() - before.keys(), _ERASURE_SECONDS, "the erasure to begin")
        finally:
            command.kill()
    group.send_again()
    KILLS["kill -9 after: events"](scene)
    _forget(scene, group, arguments)
    group.model.forget("subject", group.subjects[:1], "")
    group.send_outcomes("late")


def tenants_expire(scene):
    """An id is old in one tenant and new in another. The retention stays set."""
    group = _among_tenants(scene)
    domain, before = group.domains[0], group.erasures()
    with scene.installation.client() as client:
        client.config.set(f"domains.{domain}.retention", KEPT_DAYS * DAY)
    _replay_until(scene, group, lambda: any(each[-1] for id, each in group.erasures().items() if id not in before))
    group.check_counts(before, group.expire(domain))
    group.send_outcomes("late")


def sources_worker_killed(scene):
    shoppers = scene.traffic.shoppers
    if not shoppers.worker:
        shoppers.start_source()
    scene.let_traffic_pass()
    shoppers.worker.kill()
    shoppers.start_source(wait=False)


def source_read_again(scene):
    shoppers = scene.traffic.shoppers
    if not shoppers.worker:
        shoppers.start_source()
    scene.catch_up()
    scene.terminate(shoppers.worker)
    committed = scene.installation.committed(
        scene.installation.consumer(f"{scene.installation.prefix}.sources"), ["shop"]
    )
    scene.installation.set_offsets(max(min(committed.values()) - 2000, 0), "sources", ["shop"])
    shoppers.start_source(wait=False)


def partitions_added(scene):
    """To one topic first, so that for a while the two differ."""
    for name, count in scene.traffic.partitions.items():
        topic = scene.installation.topic(name)
        scene.installation.admin.create_partitions([NewPartitions(topic, count + 2)])[topic].result()
        scene.traffic.learn_partitions(name, count + 2)
        scene.let_traffic_pass()


def transactions(scene):
    for commit in False, True, False:
        scene.traffic.transaction(commit=commit)


def half_rubbish(scene):
    usual, scene.traffic.rubbish = scene.traffic.rubbish, 1
    scene.let_traffic_pass(2)
    scene.traffic.rubbish = usual


def by_name(*faults):
    return {fault.__name__.replace("_", " "): fault for fault in faults}


GROUPS = {
    "kills": KILLS,
    "workers": by_name(
        workers_join_and_leave, agent_raises, background_task_dies, faust_drops_deliveries, query_worker_killed
    ),
    "frozen": by_name(worker_frozen, worker_frozen_and_wakes_alone),
    "clickhouse": by_name(
        clickhouse_down,
        clickhouse_slow,
        clickhouse_fails_after_storing,
        a_query_always_fails,
        clickhouse_killed,
        rebalance_while_clickhouse_is_down,
        sigterm_while_clickhouse_hangs,
    ),
    "redis": by_name(
        redis_down_and_back_with_old_data, redis_flushed, redis_full, redis_frozen, redis_brings_old_copies_back
    ),
    "kafka": by_name(kafka_killed, workers_stop_and_start_while_kafka_is_down, kafka_killed_while_a_worker_starts),
    "input": by_name(half_rubbish, transactions, record_damaged_on_disk, offsets_reset_to_zero, partitions_added),
    "shared ids and lost input": by_name(ids_collide, retention_deletes_unread_input),
    "erasure": ERASURES,
    "unfinished erasure and expiry": by_name(erasure_killed_and_run_again, tenants_expire),
    "sources": by_name(sources_worker_killed, source_read_again),
}
