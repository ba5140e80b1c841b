"""Processes forked from one that has done their imports, which are most of a short-lived process's cost."""

import atexit
import contextlib
import multiprocessing.forkserver
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from gesa.processes import Child
from tests.support.scheduling import use_all_cores
from tests.support.shortcuts import take_shortcuts

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.support.preloaded"])


class Forked(Child):
    """For a command of the form `python -m MODULE ...`."""

    def __init__(self, name, command, env, log_file):
        self._arguments = command[1:], dict(env), os.devnull, log_file, log_file
        super().__init__(name, command, env, log_file)

    def start(self):
        self.log_file.touch()
        self.process = _AsPopen(_CONTEXT.Process(target=_run, args=self._arguments, daemon=True))


def run_forked(*arguments, env=None, stdin=b""):
    """Runs Python as `subprocess.run` would. The arguments are `-m MODULE ...`, `-c CODE ...` or `FILE ...`."""
    with tempfile.TemporaryDirectory() as folder:
        given, out, err = (Path(folder, name) for name in ("in", "out", "err"))
        given.write_bytes(stdin or b"")
        arguments = list(map(str, arguments)), os.environ | (env or {}), given, out, err
        process = _AsPopen(_CONTEXT.Process(target=_run, args=arguments, daemon=True))
        try:
            return subprocess.CompletedProcess(arguments[0], process.wait(200), out.read_bytes(), err.read_bytes())
        finally:
            process.kill()


class _AsPopen:
    stdin = None

    def __init__(self, process):
        with contextlib.chdir(Path(__file__).parents[2]):  # elsewhere, the server silently preloads nothing
            multiprocessing.forkserver.ensure_running()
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


def _run(arguments, env, given, out, err):
    os.setsid()
    use_all_cores()
    threading.Thread(target=_end_with_the_tests, daemon=True).start()
    for stream, path in enumerate([given, out, err]):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT if stream else os.O_RDONLY), stream)
    sys.stdin = os.fdopen(0)
    os.environ.clear()
    os.environ.update(env)
    take_shortcuts()
    sys.argv = arguments[1:] if arguments[0] in ("-m", "-c") else arguments
    try:
        if arguments[0] == "-m":
            runpy.run_module(arguments[1], run_name="__main__")
        elif arguments[0] == "-c":
            exec(arguments[1], {"__name__": "__main__"})
        else:
            runpy.run_path(arguments[0], run_name="__main__")
    finally:
        atexit._run_exitfuncs()  # multiprocessing ends its children without them


def _end_with_the_tests():
    multiprocessing.parent_process().join()
    os._exit(1)
