"""A store for one trial, and processes to run trials in."""

import multiprocessing
import tempfile
from contextlib import contextmanager

from threadpoolctl import threadpool_limits

START = 1_780_000_000  # a round lasts a minute


@contextmanager
def empty_memory(**settings):
    import gesa

    with tempfile.TemporaryDirectory(prefix="gesa-bench-") as folder, gesa.open(folder, **settings) as memory:
        yield memory


def run_all(trial, arguments, options):
    with multiprocessing.get_context("spawn").Pool(options.processes, threadpool_limits, (1,)) as pool:
        return pool.starmap(trial, arguments, 1)
