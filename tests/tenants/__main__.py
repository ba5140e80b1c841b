"""Tells the story with many seeds: python -m tests.tenants FIRST COUNT"""

import contextlib
import io
import logging
import sys
import tempfile
import traceback
from pathlib import Path

from tests.tenants.story import story_in


def main(first, count):
    logging.disable(logging.WARNING)  # the events are meant to be refused
    failures = 0
    for seed in range(first, first + count):
        with tempfile.TemporaryDirectory(prefix="gesa-tenants-") as folder:
            try:
                with contextlib.redirect_stdout(steps := io.StringIO()), story_in(Path(folder), seed) as story:
                    story.tell()
                print(f"seed {seed}: as the model has it", flush=True)
            except AssertionError:
                failures += 1
                (log := Path(tempfile.gettempdir(), f"gesa-tenants-{seed}.log")).write_text(steps.getvalue())
                print(f"seed {seed}: the steps are in {log}\n{traceback.format_exc(-2)}", flush=True)
    return failures


if __name__ == "__main__":
    sys.exit(bool(main(*map(int, sys.argv[1:]))))
