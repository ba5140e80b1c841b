"""Keeps the processor busy, and the engine's threads together, while several processes run the tests."""

import os
from contextlib import contextmanager, suppress

import psutil
from filelock import FileLock, Timeout
from more_itertools import divide, partition

_CORES = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()
_WAITING = 2  # of the processes


def run_as_a_batch():
    """Makes a thread that wakes wait for its turn, here and in children, as switching threads is slow."""
    if hasattr(os, "SCHED_BATCH"):
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def is_on_kafka(test):
    return "stack" in test.fixturenames or "kafka" in test.name.partition("[")[2]


def in_shares(tests, processes):
    """Orders the tests so that two processes begin with those on Kafka, which mostly wait.

    xdist deals each process an equal run of the tests, and an idle process takes from the end of another's run.
    """
    others, waiting = map(list, partition(is_on_kafka, tests))
    others.sort(key=lambda each: each.path.parent.name != "tenants")  # the longest test must not come last
    ordered = []
    for share in map(list, divide(min(_WAITING, processes), waiting)):
        room = max(0, len(tests) // processes - len(share))
        ordered += share + [others.pop() for _ in range(min(room, len(others)))][::-1]
    return ordered + others


@contextmanager
def on_a_core_of_its_own(locks):
    """The engine hands each query from thread to thread, which costs a sixth more from core to core."""
    for core in _CORES:
        try:
            lock = FileLock(locks / f"core-{core}").acquire(blocking=False)
        except Timeout:
            continue
        with lock:
            _run_on({core})
            try:
                yield
            finally:
                _run_on(_CORES)
        return
    yield


def use_all_cores():
    if _CORES:
        _run_on(range(os.cpu_count()))


def _run_on(cores):
    for thread in psutil.Process().threads():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread.id, cores)
