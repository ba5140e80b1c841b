"""Redis as companies run it."""

from contextlib import ExitStack
from itertools import count
from types import SimpleNamespace

import pytest
import redis

from gesa.join.rows import EpisodeRow
from gesa.local import programs
from gesa.local.redis import form_redis_cluster, start_redis, start_redis_cluster
from gesa.local.servers import Server, free_port
from gesa.settings import load_settings
from gesa.stores.redis import RedisStore
from tests.support.waiting import until

ROWS = [EpisodeRow("", "", 0, str(n), 1, "complete", version=n, body=b"%d" % n) for n in range(100)]
KEYS = [(row.id, row.version) for row in ROWS]


@pytest.fixture
def run():
    def started(server):
        running.callback(server.kill)
        server.wait_until_listening()
        return server

    with ExitStack() as running:
        yield started


def check_it_works(store):
    store.put_or_raise(ROWS)
    assert store.get(KEYS) == [row.body for row in ROWS]
    store.delete(KEYS[50:])
    assert store.take(KEYS) == [row.body for row in ROWS[:50]] + [None] * 50
    assert not any(store.get(KEYS))


@pytest.mark.parametrize("has_slots", [False, True])
def test_a_server_that_allows_three_commands_will_do(run, tmp_path, has_slots):
    """A node that has every slot, and does not tell of its cluster, answers as a cluster's proxy does."""
    server = run(start_redis_cluster(tmp_path, 1)[0] if has_slots else start_redis(tmp_path))
    if has_slots:
        form_redis_cluster([server])
    admin = redis.Redis.from_url(server.address)
    admin.execute_command(*["ACL", "SETUSER", "few", "on", ">sesame", "~gesa:*", "+mget", "+del", "+set"])
    store = RedisStore(load_settings(redis_url=server.address.replace("//", "//few:sesame@")))
    check_it_works(store)
    assert store.eviction_policy() is None
    store.put(ROWS)
    assert admin.ttl(admin.keys()[0]) > 6 * 86_400


def test_a_cluster_is_found_without_info(run, tmp_path):
    form_redis_cluster(servers := list(map(run, start_redis_cluster(tmp_path, 2))))
    for server in servers:
        redis.Redis.from_url(server.address).execute_command("ACL", "SETUSER", "default", "-info")
    check_it_works(RedisStore(load_settings(redis_url=servers[0].address)))


def test_a_port_that_was_drawn_is_not_drawn_again_before_its_server_listens(run, tmp_path, monkeypatch):
    draws = (SimpleNamespace(int=each) for number in count(free_port() - 10_000) for each in [number] * 4)
    monkeypatch.setattr("gesa.local.servers.uuid", SimpleNamespace(uuid4=lambda: next(draws)))
    nodes = [redis.Redis.from_url(run(server).address) for server in start_redis_cluster(tmp_path, 2)]
    assert len({node.config_get()[name] for node in nodes for name in ("port", "cluster-port")}) == 4


def test_sentinel_leads_to_the_new_master(run, tmp_path):
    master = run(start_redis(tmp_path / "master", {"repl-diskless-sync-delay": 0}))
    replica = run(start_redis(tmp_path / "replica"))
    redis.Redis.from_url(replica.address).replicaof("127.0.0.1", master.port)
    until(lambda: redis.Redis.from_url(replica.address).info()["master_link_status"] == "up")
    port, config = free_port(), tmp_path / "sentinel.conf"
    config.write_text(
        f"bind 127.0.0.1\nport {port}\nrequirepass watcher\nsentinel monitor hot 127.0.0.1 {master.port} 1\n"
        "sentinel down-after-milliseconds hot 500\n"
    )
    run(Server("sentinel", [str(programs.redis_server()), str(config), "--sentinel"], tmp_path, port, ""))
    url = f"redis+sentinel://127.0.0.1:{free_port()},127.0.0.1:{port}/hot"
    store = RedisStore(load_settings(redis_url=url, redis_sentinel_password="watcher"))
    check_it_works(store)
    until(lambda: redis.Redis(port=port, password="watcher").sentinel_slaves("hot"))
    master.kill()
    until(lambda: store.put(ROWS) or all(store.get(KEYS)))
    assert redis.Redis.from_url(replica.address).dbsize() == 100
