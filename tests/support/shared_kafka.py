"""One broker for all the processes of a test run, as each further Java would spend ten seconds on warming up."""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

from filelock import FileLock

from gesa.local.kafka import start_kafka
from gesa.local.redis import start_redis
from gesa.local.servers import start_clickhouse
from gesa.local.stack import Stack

_started = []  # the broker ends with the process that started it, which stays until the whole run is over


@contextmanager
def sharing_kafka(own, shared):
    """A stack with Redis and ClickHouse of its own. Its broker cannot be stopped."""
    with ExitStack() as running:
        running.callback((clickhouse := start_clickhouse(own / "clickhouse")).stop, 0)
        running.callback((redis := start_redis(own / "redis")).stop, 0)
        broker = _broker(shared / "kafka")
        clickhouse.wait_until_listening()
        redis.wait_until_listening()
        yield Stack([broker], [redis], clickhouse)


def _broker(folder):
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "port").exists():
            _started.append(broker := start_kafka(folder))
            broker.wait_until_listening()
            (folder / "port").write_text(str(broker.port))
    port = int((folder / "port").read_text())
    return SimpleNamespace(port=port, address=f"127.0.0.1:{port}", log_file=folder / "server.log")
