"""Caps on a process's memory and CPU time: far above the need, and far below what a fault of the kind takes."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path


def peak_megabytes(child):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{child.process.pid}/status").read_text())[1]) / 1000


def run_capped(*arguments, megabytes, cpu_seconds, code=0, limits=""):
    """Runs `gesa`, and returns its stdout and stderr. `limits` are further options of `ulimit`."""
    script = f'ulimit -t {cpu_seconds}; {limits and "ulimit " + limits + ";"} "$@"'
    command = ["sh", "-c", script, "sh", sys.executable, "-c", _REPORTING, *map(str, arguments)]
    with tempfile.NamedTemporaryFile("r") as report:
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"REPORT": report.name})
        assert done.returncode == code and "Traceback" not in done.stderr, done.stderr[-2000:]
        assert int(re.search(r"VmHWM:\s+(\d+)", report.read())[1]) / 1000 < megabytes
    return done.stdout, done.stderr


_REPORTING = """
import os, pathlib
from gesa.cli.main import run
try:
    run()
finally:
    pathlib.Path(os.environ["REPORT"]).write_text(pathlib.Path("/proc/self/status").read_text())
"""
