"""Commands that look after an installation."""

from pathlib import Path
from typing import Annotated

import typer

from gesa.cli.common import Data, open_client, say, settings_for


def migrate(data: Data = None) -> None:
    """Create or upgrade the tables, and the topics. Workers do this too when they start."""
    settings = settings_for(data)
    if settings.kafka:
        from gesa.agents.launch import set_up

        applied = set_up(settings)
    else:
        from gesa.client.embedded import EmbeddedClient

        with EmbeddedClient(settings) as client:
            applied = client.migrated
    say(f"Applied {', '.join(applied)}." if applied else "The store is up to date.")


def doctor(data: Data = None) -> None:
    """Check every connection, topic and table, and say what to mend. On Kafka it changes nothing."""
    from gesa.admin.doctor import examine

    failed = False
    for finding in examine(settings_for(data)):
        print(f"{finding.level:5} {finding.text}", flush=True)
        failed |= finding.level == "FAIL"
    raise typer.Exit(int(failed))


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
