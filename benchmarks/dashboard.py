"""How long the dashboard's data takes to read from a large domain."""

import statistics
import timeit

from benchmarks.harness import installation_on, print_table
from benchmarks.retrieve import store_episodes
from gesa.admin.overview import Overview
from gesa.installation import connect_cold_store
from gesa.settings import load_settings


def measure(stack, options):
    count = options.history // 10
    with installation_on(stack) as installation:
        store_episodes(installation, count, 365)
        settings = load_settings(installation.env)
        overview = Overview(connect_cold_store(settings), settings)
        assert overview.domain("", "bench")["complete"] == count
        views = {
            "the list of domains": lambda: overview.domains(None),
            "a domain's overview": lambda: overview.domain("", "bench"),
            "a page of episodes": lambda: overview.episodes("", "bench", "", (2**63 - 1, "")),
        }
        times = {name: statistics.median(timeit.repeat(view, number=1)) for name, view in views.items()}
    print_table([f"With {count:,} episodes", "ms"], [[name, f"{1000 * taken:.0f}"] for name, taken in times.items()])
