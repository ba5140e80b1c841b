"""How often the 95% intervals of expected rewards hold the truth, after random choices and after a fixed rule's."""

from itertools import product

import numpy as np

from benchmarks.harness import print_table
from benchmarks.learning.common import run_all
from tests.support.subscriptions import coverage

_SIZES = 2000, 10_000, 60_000


def measure(options):
    rows = []
    for is_by_rule, size in product((False, True), _SIZES):
        runs = run_all(coverage, product(range(options.seeds), [is_by_rule], [size]), options)
        holds, widths, never, said = np.swapaxes(runs, 0, 1)
        for label, own in ("", never == 0), (", where it never gave the action", never == 1):
            name = f"{size:,} {'by a rule' if is_by_rule else 'at random'}{label}"
            if own.any():
                rows.append([name, f"{holds[own].mean():.1%}", f"{widths[own].mean():.0f}", f"{said[own].mean():.0%}"])
    print_table(["Decisions", "Covered", "Mean width", "Called extrapolated"], rows)
