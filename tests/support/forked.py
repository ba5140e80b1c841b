"""Workers forked from a process that has done their imports, which are most of a short-lived worker's cost."""

import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import threading

from gesa.processes import Child

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        *["gesa.cli.main", "gesa.agents.join", "gesa.agents.query", "gesa.agents.conversations"],
        *["faust.tables", "faust.web.drivers.aiohttp", "typer._adapters"],  # imported late; a missing one is ignored
    ]
)


class Forked(Child):
    """For a command of the form `python -m MODULE ...`."""

    def __init__(self, name, command, env, log_file):
        self._arguments = command[2:], dict(env), log_file
        super().__init__(name, command, env, log_file)

    def start(self):
        self.log_file.touch()
        self.process = _AsPopen(_CONTEXT.Process(target=_run, args=self._arguments, daemon=True))


class _AsPopen:
    stdin = None

    def __init__(self, process):
        process.start()
        self.pid, self._process = process.pid, process

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(str(self.pid), timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run(arguments, env, log_file):
    os.setsid()
    threading.Thread(target=_end_with_the_tests, daemon=True).start()
    with log_file.open("ab") as log:
        for stream in 1, 2:
            os.dup2(log.fileno(), stream)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = arguments
    runpy.run_module(arguments[0], run_name="__main__")


def _end_with_the_tests():
    multiprocessing.parent_process().join()
    os._exit(1)
