import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from tests.support.commands import as_lines, json_lines, run_gesa
from tests.support.events import action
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("stack")  # fetches the programs, or skips


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def running_stack(stop_signal, *options):
    env_file = Path("my data é/env")
    env_file.unlink(missing_ok=True)
    up = subprocess.Popen([sys.executable, "-m", "gesa", "up", "--data", env_file.parent, *options])
    try:
        until(lambda: env_file.exists() or up.poll() is not None, 150)
        children = psutil.Process(up.pid).children(recursive=True)
        listening = [c.laddr.ip for child in children for c in child.net_connections() if c.status == "LISTEN"]
        assert len(listening) >= 4
        assert all(address.endswith("127.0.0.1") for address in listening)
        yield dict(line.split("=", 1) for line in env_file.read_text().splitlines())
        up.send_signal(stop_signal)
        assert up.wait(60) == (-9 if stop_signal == signal.SIGKILL else 0)
        until(lambda: not any(map(alive, children)), 10)
    finally:
        up.kill()


@pytest.mark.slow
def test_up_keeps_its_data_and_leaves_nothing_running():
    with running_stack(signal.SIGTERM, "--no-workers") as env:
        run_gesa("send", "actions", "-", stdin=as_lines(action("a", outcome={"success": True})), env=env)
        assert b"running on" in run_gesa("up", "--data", "my data é", code=2).stderr
    with running_stack(signal.SIGKILL) as env:
        query = as_lines({"kind": "get", "episodeId": "a"})
        until(lambda: json_lines(run_gesa("ask", "-", stdin=query, env=env).stdout)[0]["status"] == "complete")


def test_the_demo_learns_on_kafka():
    told = run_gesa("demo").stdout.decode()
    for words in "Kafka is at", "simulated", "Cold start", "The episodes behind it":
        assert words in told
    first, last = map(int, re.search(r"from (\d+)% in the first round to (\d+)%", told).groups())
    assert last > first + 30
