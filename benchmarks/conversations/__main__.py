"""Conversations, through the public API. It needs the dialogs in GESA_TEST_DATA."""

import argparse

from benchmarks.conversations import recall, relations, replay
from tests.support.public_data import PUBLIC_DATA

PARTS = {"relations": relations.measure, "replay": replay.measure_quality, "recall": recall.measure}
PARTS |= {"speed": replay.measure_speed, "length": replay.measure_length}

parser = argparse.ArgumentParser(prog="python -m benchmarks.conversations", description=__doc__)
parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
options = parser.parse_args()
if not (PUBLIC_DATA / "dialogs").exists():
    parser.error("set GESA_TEST_DATA to a folder that holds dialogs/; docs/development.md describes it")
for part in options.parts:
    PARTS[part]()
