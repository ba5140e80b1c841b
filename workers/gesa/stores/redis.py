"""The hot tier on Redis or Valkey. If the server is a node of a cluster, the whole cluster is used."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from hiredis import pack_command

from gesa.credentials import redact, tls_context
from gesa.errors import SettingsError, Unavailable
from gesa.settings import Settings
from gesa.stores.hot import Cacheable, Key

log = logging.getLogger(__name__)

# NX, so that a replay does not lengthen the TTL.
_PUT = "for i = 1, #KEYS do redis.call('SET', KEYS[i], ARGV[i + 1], 'PX', ARGV[1], 'NX') end"
_KEYS_PER_COMMAND = 1000  # Redis serves nobody else meanwhile
_HASH_TAGS = 64
_REST_SECONDS = 5


class RedisStore:
    """The HotStore on one Redis or a cluster. An outage is a miss."""

    def __init__(self, settings: Settings) -> None:
        from redis import Redis, RedisError
        from redis.backoff import NoBackoff
        from redis.exceptions import RedisClusterException
        from redis.retry import Retry

        self._url = (settings.redis_url or "").replace("+cluster://", "://")
        self._options: dict[str, Any] = {"socket_timeout": 1, "socket_connect_timeout": 1}
        self._options |= {"retry": Retry(NoBackoff(), 0), "password": settings.redis_password}
        if self._url.startswith("rediss:"):
            tls_context("redis", settings.redis_ca_file, None, None)
            self._options |= {"ssl_ca_certs": settings.redis_ca_file, "ssl_check_hostname": True}
        try:
            parts = urlsplit(self._url)
            if "@" in parts.path + parts.query + parts.fragment:
                raise ValueError
            self.server: Any = Redis.from_url(self._url, **self._options)
        except ValueError:
            raise SettingsError("GESA_REDIS_URL is not of the form redis[s]://[[user]:password@]host:port") from None
        self.address = parts.netloc.rpartition("@")[2] or parts.path
        self._cluster: Any = None
        self._greeted = self._has_msetex = False
        self._failures = RedisError, RedisClusterException, OSError
        self._stems = [f"{settings.prefix}:{{{tag}}}:" for tag in range(_HASH_TAGS)]
        self._ttl_ms = max(1, round(settings.hot_ttl * 1000))
        self._resting_until = 0.0

    def put(self, rows: Sequence[Cacheable]) -> None:
        if rows and time.monotonic() >= self._resting_until:
            with suppress(Unavailable):
                self.put_or_raise(rows)

    def put_or_raise(self, rows: Sequence[Cacheable]) -> None:
        with self._connected():
            for positions, keys in self._batches([(row.id, row.version) for row in rows]):
                bodies = [rows[position].body for position in positions]
                if not (self._has_msetex and self._put_if_all_are_new(keys, bodies)):
                    self._send("EVAL", _PUT, len(keys), *keys, self._ttl_ms, *bodies)

    def get(self, keys: Sequence[Key], *, deleting: bool = False) -> list[bytes | None]:
        bodies: list[bytes | None] = [None] * len(keys)
        if keys and time.monotonic() >= self._resting_until:
            with suppress(Unavailable), self._connected():
                for positions, names in self._batches(keys):
                    found = self._send("MGET", *names)
                    for position, body in zip(positions, found, strict=True):
                        bodies[position] = body
                    if deleting and any(found):
                        self._send("DEL", *names)
        return bodies

    def take(self, keys: Sequence[Key]) -> list[bytes | None]:
        return self.get(keys, deleting=True)

    def delete(self, keys: Sequence[Key]) -> None:
        with self._connected():
            for _, names in self._batches(keys):
                self._send("DEL", *names)

    def _put_if_all_are_new(self, keys: Sequence[str], bodies: Sequence[bytes]) -> bool:
        """At half the server's cost of the script, where it has the command: Redis 8.4, Valkey 9.1."""
        from redis.exceptions import ResponseError

        pairs: list[object] = [None] * (2 * len(keys))
        pairs[::2], pairs[1::2] = keys, bodies
        try:
            return bool(self._send("MSETEX", len(keys), *pairs, "NX", "PX", self._ttl_ms))
        except ResponseError:  # unknown, forbidden or refused for now: the script finds out
            self._has_msetex = False
            return False

    def _batches(self, keys: Sequence[Key]) -> Iterator[tuple[Sequence[int], list[str]]]:
        """Indices into the list, and their keys' names. On a cluster, a command's keys must share a hash tag."""
        stems = self._stems
        names = [f"{stems[version % _HASH_TAGS]}{id}:{version}" for id, version in keys]
        groups: list[Sequence[int]] = [range(len(keys))]
        if self._cluster:
            by_tag = defaultdict(list)
            for position, (_, version) in enumerate(keys):
                by_tag[version % _HASH_TAGS].append(position)
            groups = list(by_tag.values())
        for group in groups:
            for start in range(0, len(group), _KEYS_PER_COMMAND):
                positions = group[start : start + _KEYS_PER_COMMAND]
                yield positions, [names[position] for position in positions]

    def _send(self, *command: Any) -> Any:
        if self._cluster:
            return self._cluster.execute_command(*command)
        pool = self.server.connection_pool
        connection = pool.get_connection()
        try:
            connection.send_packed_command([pack_command(command)])  # redis-py would visit each argument in Python
            return connection.read_response()
        finally:
            pool.release(connection)

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            if not self._greeted:
                if self.server.info("cluster").get("cluster_enabled"):
                    from redis import RedisCluster

                    self._cluster = RedisCluster.from_url(self._url, require_full_coverage=False, **self._options)
                self._greeted, self._has_msetex = True, not self._cluster
            yield
        except self._failures as error:
            failure = Unavailable(f"Redis at {self.address} is not answering properly: {redact(str(error))}")
            log.warning("going on without Redis for %d s: %s", _REST_SECONDS, failure)
            self._resting_until = time.monotonic() + _REST_SECONDS
            raise failure from None
