"""Starts contenders, reads their costs from the operating system, and prints tables."""

import os
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import psutil

from gesa.local import programs
from gesa.processes import Child
from tests.support.installation import Installation

ROOT = Path(__file__).parents[1]


class Cost(NamedTuple):
    """Microseconds for each event, and the worker's peak memory."""

    wall: float
    worker: float
    engine: float
    redis: float
    megabytes: float
    start: float = 0.0  # what the worker had spent before

    @property
    def all_in(self):
        return self.worker + self.engine + self.redis

    @property
    def with_starts(self):
        return self.all_in + self.start


class Meter:
    def __init__(self, stack, *workers):
        self._processes = [psutil.Process(child.process.pid) for child in (*workers, stack.clickhouse, stack.redis)]
        self._began = self._read()
        self._peak = 0

    def watch(self, finished, interval=0.05):
        deadline = time.monotonic() + 3600
        while not finished():
            assert self._processes[0].status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline
            self._peak = max(self._peak, self._processes[0].memory_info().rss)
            time.sleep(interval)

    def cost(self, events):
        spent = ((now - before) * 1e6 / events for before, now in zip(self._began, self._read(), strict=True))
        return Cost(*spent, self._peak / 1e6, self._began[1] * 1e6 / events)

    def _read(self):
        *workers, engine, redis = (sum(process.cpu_times()[:2]) for process in self._processes)
        return [time.monotonic(), sum(workers), engine, redis]


@contextmanager
def installation_on(stack, config=""):
    """With default settings. Its tables and topics are dropped afterwards, so that their merges bill nobody else."""
    with (
        tempfile.TemporaryDirectory(prefix="gesa-bench-") as folder,
        Path(os.devnull).open("w") as nowhere,
    ):
        installation = Installation(stack.env, Path(folder), config).__enter__()
        try:
            yield installation
        except BaseException:
            installation.__exit__()
            raise
        with redirect_stdout(nowhere):
            installation.__exit__()
        installation.remove()
        installation.redis.flushall()


def start_rival(installation, name, *arguments):
    """In the installation's folder, where it may keep its state."""
    program = [sys.executable, "-m", f"benchmarks.rivals.{name}", *arguments]
    if name.endswith(".java"):
        jars = programs.kafka_jars("kafka-streams")
        program = [programs.java(), "-cp", jars / "*", ROOT / "benchmarks/rivals" / name]
    env = os.environ | installation.env | {"PYTHONPATH": str(ROOT)}
    log = installation.folder / f"{name}-{len(installation.workers)}.log"
    rival = Child(name, list(map(str, ["env", "-C", installation.folder, *program])), env, log)
    installation.workers.append(rival)
    return rival


def has_said(child, text):
    assert child.running, child.last_words()
    return text in child.log_file.read_text()


def await_word(child, text):
    while not has_said(child, text):
        time.sleep(0.005)


def spread(values, digits=1):
    """The median, and the range if there is one."""
    values = list(values)
    middle = f"{statistics.median(values):,.{digits}f}"
    return middle if len(values) == 1 else f"{middle} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def print_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print("\n" + "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines), flush=True)


def progress(message):
    print(time.strftime("%H:%M:%S"), message, file=sys.stderr, flush=True)
