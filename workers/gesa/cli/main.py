"""The `gesa` command. Data goes to stdout as JSON Lines, and messages to stderr."""

import os
import signal
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, Any, NoReturn

import typer

from gesa.cli import data, exporting, running, upkeep
from gesa.cli.common import Data, say
from gesa.cli.evaluate import evaluate
from gesa.cli.forget import forget
from gesa.cli.importing import import_
from gesa.cli.status import status
from gesa.errors import GesaError
from gesa.logs import log_for_people
from gesa.processes import EXIT_NEEDS_MENDING

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
_COMMANDS: list[Callable[..., None]] = [
    running.demo,
    running.up,
    running.worker,
    running.serve,
    data.send,
    data.ask,
    data.recommend,
    exporting.export,
]
_COMMANDS += [status, exporting.rejects, import_, evaluate, forget]
_COMMANDS += [upkeep.migrate, upkeep.doctor, upkeep.backup, upkeep.restore]
for command in _COMMANDS:
    app.command(command.__name__.rstrip("_"))(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(version("gesa"))
        raise typer.Exit


@app.callback()
def options(
    data: Data = None,
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """An episodic memory for systems that make decisions.

    With GESA_KAFKA set, commands work on that installation; otherwise on an embedded store in --data.
    """
    if data:
        os.environ["GESA_DATA"] = str(data)


def run() -> None:
    log_for_people()
    try:
        code = app(prog_name="gesa", standalone_mode=False, args=sys.argv[1:] or ["--help"])
    except typer.Abort:
        sys.exit(128 + signal.SIGINT)
    except typer.TyperException as error:
        _explain_usage(error)
    except GesaError as error:
        say(f"gesa: {error}")
        sys.exit(EXIT_NEEDS_MENDING)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    sys.exit(code)


def _explain_usage(error: Any) -> NoReturn:
    command = error.ctx.command_path if getattr(error, "ctx", None) else "gesa"
    say(f"gesa: {' '.join(error.format_message().split())} See `{command} --help`.")
    sys.exit(EXIT_NEEDS_MENDING)
