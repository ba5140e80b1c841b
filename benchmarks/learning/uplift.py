"""How often the uplift's interval holds the truth at every one of 60 daily looks."""

import numpy as np

from benchmarks.harness import print_table
from tests.support.uplift import TRIALS, looks

_RUNS = 400


def measure(_):
    rows = []
    for name, trial in TRIALS.items():
        covered, shown = np.mean([looks(trial, seed) for seed in range(_RUNS)], 0)
        rows.append([name, f"{covered:.1%}", f"{shown:.0%}"])
    print_table([f"Uplift, {_RUNS} runs", "Covered at every look", "Shown by the end"], rows)
