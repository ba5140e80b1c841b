"""Spares the tests what is the same in each: making tables and commands, loading the embedding model, JIT compilation.

Processes that are started as users start them take none of these shortcuts.
"""

import os
import shutil
from functools import cache
from pathlib import Path

import typer.main

from gesa.embedded.store import EmbeddedStore
from gesa.meaning.embedder import Embedder
from gesa.settings import Settings
from gesa.stores.clickhouse import ClickHouse

EMPTY_STORE = "TESTS_EMPTY_STORE"
QUICK = "TESTS_QUICK"  # `make test` sets it; the other suites run the engine as users do
_OF_A_MODEL = "_tokenizer", "_reads_only_english", "dimensions", "_session"
_JIT = "compile_expressions", "compile_aggregate_expressions", "compile_sort_description"
_open, _load, _connect, _loaded = EmbeddedStore.__init__, Embedder._load, ClickHouse._connect, {}
command_of = cache(typer.main.get_command)


def _open_a_copy(store, folder, settings):
    if settings.prefix == "gesa" and EMPTY_STORE in os.environ and not (folder / "clickhouse").exists():
        shutil.copytree(Path(os.environ[EMPTY_STORE], "store", "clickhouse"), folder / "clickhouse", symlinks=True)
    _open(store, folder, settings)


def _load_once(embedder):
    if embedder.model not in _loaded or embedder.model != Settings().embedding_model:
        _load(embedder)
        _loaded[embedder.model] = {name: getattr(embedder, name) for name in _OF_A_MODEL}
    vars(embedder).update(_loaded[embedder.model])


def _connect_without_jit(clickhouse, *, patient):
    """Each test's engine would compile the same expressions anew, which takes a fifth of its time."""
    client = _connect(clickhouse, patient=patient)
    for name in _JIT:
        client.set_client_setting(name, "0")
    return client


def take_shortcuts():
    EmbeddedStore.__init__, Embedder._load = _open_a_copy, _load_once
    typer.main.get_command = command_of
    if QUICK in os.environ:
        ClickHouse._connect = _connect_without_jit
