"""A backup is a folder: each table in ClickHouse's Native format, gzipped, and last of all a manifest."""

import gzip
import hashlib
from collections.abc import Generator
from pathlib import Path

import msgspec

from gesa.errors import StoreError
from gesa.files import sync, write_atomically
from gesa.model import times
from gesa.model.events import Time
from gesa.stores.cold import ColdStore
from gesa.stores.migrate import check_format, definitions, scripts

# What says "this is done" is copied before what was done, so that a copy made under load never claims too much.
TABLES = ["deadlines", "conversations", "events", "traces", "episodes", "conversation_episodes", "rejects"]
TABLES += ["tombstones", "erasures", "meta"]
TABLES += [name for name, sql in definitions().items() if name not in TABLES and "CREATE TABLE" in sql]

_MANIFEST = "manifest.json"
_RESTORING = "restoring"

Offsets = list[tuple[str, str, int, int]]  # role, topic without its prefix, partition and committed offset


class Manifest(msgspec.Struct, rename="camel"):
    format: int
    made_at: Time
    offsets: Offsets
    sha256: dict[str, str]


def write_backup(cold: ColdStore, folder: Path, offsets: Offsets) -> None:
    """The offsets must have been read first."""
    manifest = Manifest(max(scripts()), times.from_micros(times.now()), offsets, {})
    erasures = cold.clickhouse.rows("SELECT count() FROM $db.erasures")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise StoreError(f"{folder} is not empty; back up into a new folder")
        for table in TABLES:
            with gzip.open(_file(folder, table), "wb", compresslevel=1) as file:
                file.writelines(cold.clickhouse.dump(table))
            sync(_file(folder, table))
            manifest.sha256[table] = _digest(_file(folder, table))
        if cold.clickhouse.rows("SELECT count() FROM $db.erasures") != erasures:
            raise StoreError(f"an erasure ran during the backup; delete {folder}, and back up again")
        write_atomically(folder / _MANIFEST, msgspec.json.encode(manifest))
    except OSError as error:
        raise StoreError(f"cannot write the backup in {folder}: {error.strerror}") from None


def read_manifest(folder: Path) -> Manifest:
    """Checks every file."""
    try:
        manifest = msgspec.json.decode((folder / _MANIFEST).read_bytes(), type=Manifest)
        check_format(manifest.format, f"the backup in {folder}")
        for table, digest in manifest.sha256.items():
            if table not in TABLES or _digest(_file(folder, table)) != digest:
                raise StoreError(f"{_file(folder, table)} is damaged; restore another backup")
    except OSError as error:
        raise StoreError(f"{folder} is not a whole backup: {error.filename}: {error.strerror}") from None
    except ValueError as error:
        raise StoreError(f"{folder / _MANIFEST} is damaged: {error}") from None
    return manifest


def check_restorable(cold: ColdStore) -> None:
    tables = (table for table in TABLES if table != "meta")
    if not is_half_restored(cold) and any(cold.clickhouse.rows(f"SELECT 1 FROM $db.{each} LIMIT 1") for each in tables):
        raise StoreError(f"the store at {cold.clickhouse.address} is not empty; restore into a new one")


def is_half_restored(cold: ColdStore) -> bool:
    return cold.recall(_RESTORING) == "yes"


def load_backup(cold: ColdStore, folder: Path, manifest: Manifest) -> None:
    """It may be run again after an interruption."""
    cold.remember(_RESTORING, "yes")
    for table in manifest.sha256:
        if table == "meta":  # the slots in the backup go with its modulus, not with that of the new store
            cold.clickhouse.command(
                f"ALTER TABLE $db.meta DELETE WHERE name != '{_RESTORING}' SETTINGS mutations_sync = 2"
            )
        else:
            cold.clickhouse.command(f"TRUNCATE TABLE $db.{table}")
        if next(_chunks(_file(folder, table)), None):
            cold.clickhouse.load(table, _chunks(_file(folder, table)))
    cold.remember(_RESTORING, "no")


def _chunks(path: Path) -> Generator[bytes, None, None]:
    with gzip.open(path) as file:
        yield from iter(lambda: file.read(1 << 20), b"")


def _file(folder: Path, table: str) -> Path:
    return folder / f"{table}.native.gz"


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
