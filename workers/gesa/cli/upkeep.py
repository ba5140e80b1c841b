"""Commands that look after an installation."""

from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

import typer

from gesa.admin.findings import Finding
from gesa.cli.common import Data, open_client, say, settings_for
from gesa.errors import GesaError
from gesa.settings import Settings


def migrate(data: Data = None) -> None:
    """Create or upgrade the tables, and the topics. Workers do this too when they start."""
    settings = settings_for(data)
    if settings.kafka:
        from gesa.agents.launch import set_up

        applied = set_up(settings)
    else:
        from gesa.client.embedded.transport import EmbeddedTransport

        with closing(EmbeddedTransport(settings)) as transport:
            applied = transport.migrated
    say(f"Applied {', '.join(applied)}." if applied else "The store is up to date.")


def doctor(data: Data = None) -> None:
    """Check every connection, topic and table, and say what to mend. On Kafka it changes nothing."""
    from gesa.admin.doctor import guarded

    failed, settings = False, settings_for(data)
    for finding in _examine(settings) if settings.kafka else guarded(lambda: _examine_embedded(settings), "--data"):
        print(f"{finding.level:5} {finding.text}", flush=True)
        failed |= finding.level == "FAIL"
    raise typer.Exit(int(failed))


def _examine(settings: Settings) -> Iterator[Finding]:
    from gesa.admin.doctor import examine, guarded
    from gesa.config.service import Config
    from gesa.installation import connect_cold_store
    from gesa.sources.checking import examine_sources

    with suppress(GesaError):  # `examine` says what is wrong with ClickHouse
        config = Config(connect_cold_store(settings).clickhouse, settings)
        settings = config.as_workers_have_it()
        yield from (Finding("warn", sentence) for sentence in config.lacking())
    yield from examine(settings)
    yield from guarded(lambda: examine_sources(settings), "GESA_KAFKA and GESA_SCHEMA_REGISTRY_URL")


def _examine_embedded(settings: Settings) -> Iterator[Finding]:
    from gesa.admin.doctor_tables import check_tables
    from gesa.client.opening import open_embedded
    from gesa.embedded.folder import store_folder

    if not store_folder(settings).exists():
        yield Finding("warn", f"GESA_KAFKA is not set, and {settings.data} holds no embedded store yet")
        return
    with open_embedded(settings) as client:
        yield from check_tables(client.admin().direct().cold(), [])
        yield from (Finding("warn", sentence) for sentence in client.config.lacking())


def backup(folder: Annotated[Path, typer.Argument(help="A new or empty folder.")], data: Data = None) -> None:
    """Copy the store into a folder. Workers may go on meanwhile."""
    with open_client(data) as client:
        client.backup(folder)
    say(f"Backed up to {folder}.")


def restore(folder: Annotated[Path, typer.Argument(help="What `gesa backup` wrote.")], data: Data = None) -> None:
    """Fill an empty store from a backup. Stop the workers first; they then read again what came after it."""
    with open_client(data) as client:
        client.restore(folder)
    say(f"Restored from {folder}.")
