"""Whether a Python client's cost grows with the traffic of the others."""

import multiprocessing
import threading
import time

import gesa
from benchmarks.harness import installation_on, print_table

_OTHERS = 19
_QUERIES = 150
_PAUSE = 0.04  # between two queries of one client
_OFFERS = [f"offer-{number}" for number in range(30)]


def measure(stack, options):
    with installation_on(stack) as installation:
        installation.start("query")
        client, spawning = installation.client(), multiprocessing.get_context("spawn")
        _cost(client)
        alone, ready = _cost(client), spawning.Event()
        others = spawning.Process(target=_others, args=(installation.env, ready), daemon=True)
        others.start()
        assert ready.wait(120)
        _cost(client)
        before = sum(installation.ends("recommendations").values())
        among, heard = _cost(client), sum(installation.ends("recommendations").values()) - before - _QUERIES
        others.kill()
    print_table(
        ["A client's CPU, ms a query", f"Among {_OTHERS} others", "Ratio", "Their queries for each of its own"],
        [[f"{alone:.2f}", f"{among:.2f}", f"{among / alone:.2f}", f"{heard / _QUERIES:.0f}"]],
    )


def _cost(client):
    began = time.process_time()
    for _ in range(_QUERIES):
        client.recommend("shop", _OFFERS)
        time.sleep(_PAUSE)
    return (time.process_time() - began) * 1000 / _QUERIES


def _others(env, ready):
    def ask(client):
        while True:
            _cost(client)

    for _ in range(_OTHERS):
        client = gesa.connect(env["GESA_KAFKA"], prefix=env["GESA_PREFIX"])
        client.recommend("shop", _OFFERS)
        threading.Thread(target=ask, args=[client]).start()
    ready.set()
    threading.Event().wait()
