import gc
import os
import shutil
import tempfile
from contextlib import nullcontext
from pathlib import Path

import pytest

import gesa
from gesa.errors import LocalStackError
from gesa.local.stack import local_stack
from gesa.meaning.embedder import Embedder
from gesa.settings import Settings
from tests.faults.proxy import ClickHouseProxy
from tests.support.forked import Forked
from tests.support.installation import Installation
from tests.support.public_data import public_data
from tests.support.scheduling import in_shares, is_on_kafka, on_a_core_of_its_own, run_as_a_batch
from tests.support.shared_kafka import sharing_kafka
from tests.support.shortcuts import EMPTY_STORE, QUICK, take_shortcuts
from tests.support.tables import make_tables

SERVER_URL = os.environ.get("GESA_CLICKHOUSE_URL")
FOR_THE_STACK = {"GESA_CACHE", "GESA_LOCAL_KAFKA", "GESA_LOCAL_REDIS"}
MEMORY = Path("/dev/shm")


def pytest_configure():
    take_shortcuts()
    if QUICK in os.environ:
        run_as_a_batch()
    # The stores sync thousands of small files, which a disk is slow to write and to delete.
    has_room = MEMORY.is_dir() and shutil.disk_usage(MEMORY).free > 8 << 30
    if has_room and "TMPDIR" not in os.environ and not os.statvfs(MEMORY).f_flag & os.ST_NOEXEC:
        os.environ["TMPDIR"] = tempfile.tempdir = str(MEMORY)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if QUICK in os.environ and hasattr(config, "workerinput"):
        items[:] = in_shares(items, config.workerinput["workercount"])


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk all the modules and tests
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path, empty_store):
    for name in [name for name in os.environ if name.startswith("GESA_") and name not in FOR_THE_STACK]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def core(request, tmp_path_factory):
    stays = QUICK in os.environ and hasattr(request.config, "workerinput") and not is_on_kafka(request.node)
    with on_a_core_of_its_own(tmp_path_factory.getbasetemp().parent) if stays else nullcontext():
        yield


@pytest.fixture(scope="session")
def stack(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    kills_kafka = any(each.get_closest_marker("slow") for each in request.session.items)
    is_alone = kills_kafka or not hasattr(request.config, "workerinput")
    try:
        with local_stack(folder, disposable=True) if is_alone else sharing_kafka(folder, folder.parents[1]) as running:
            yield running
    except LocalStackError as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"no local stack: {error}")


@pytest.fixture
def installation(stack, tmp_path):
    """Topics, tables and keys of its own on the shared servers."""
    servers = stack.env | ({"GESA_CLICKHOUSE_URL": SERVER_URL} if SERVER_URL else {})
    made = Installation(servers, tmp_path, launch=Forked)
    make_tables(servers["GESA_CLICKHOUSE_URL"], made.prefix)
    with made:
        yield made
    made.remove()


@pytest.fixture
def proxy(stack):
    made = ClickHouseProxy(stack.clickhouse.port)
    yield made
    made.close()


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """The tests' new stores are copies of this one, as copying takes a tenth of the time that making one does."""
    folder = tmp_path_factory.mktemp("empty") / "data"
    (folder.parent / "gesa.toml").touch()
    with gesa.open(folder, config=folder.parent / "gesa.toml", kafka=None) as store:
        store.clickhouse().command("OPTIMIZE TABLE $db.migrations FINAL")
        replaced = store.clickhouse().rows("SELECT path FROM system.parts WHERE NOT active")
    for (path,) in replaced:  # they are over half of the files, and the engine would keep them for minutes
        shutil.rmtree(path, ignore_errors=True)
    os.environ[EMPTY_STORE] = str(folder)


@pytest.fixture
def open_store(tmp_path):
    """Opens this test's embedded store, with these lines as gesa.toml."""
    opened = []

    def reopen(config="", **settings):
        for client in opened:
            client.close()
        (tmp_path / "gesa.toml").write_text(config)
        opened.append(gesa.open(tmp_path / "data", **settings))
        return opened[-1]

    yield reopen
    for client in opened:
        client.close()


@pytest.fixture
def store(open_store):
    return open_store()


@pytest.fixture
def incidents():
    return public_data("incidents")


@pytest.fixture(scope="session")
def embedder():
    found = Embedder(Settings().embedding_model)
    if not found.available:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("the embedding model cannot be fetched")
    return found
