"""`gesa model`."""

from typing import Annotated

import typer

from gesa.cli.common import Data, open_client, print_lines, say
from gesa.errors import Refused
from gesa.messages.base import encode

Scope = Annotated[str, typer.Option(help="A tenant, team or user; each has models of its own.")]

app = typer.Typer(no_args_is_help=True, help="List a domain's kept models, and go back to one.", rich_markup_mode=None)


@app.command("list")
def list_(domain: str, scope: Scope = "", data: Data = None) -> None:
    """Print the kept models, in the order of their times, with their episodes."""
    with open_client(data) as client:
        print_lines(map(encode, found := client.models(domain, scope=scope)))
    if not found:
        say(f"No model of {domain!r} is kept. One is kept once it has decided.")


@app.command()
def pin(domain: str, id: str, scope: Scope = "", data: Data = None) -> None:
    """Have this model decide everywhere, within seconds. Learning goes on."""
    with open_client(data) as client:
        client.pin(domain, id, scope=scope)
        is_kept = any(each.pinned and each.kept_at for each in client.models(domain, scope=scope))
    say(f"Pinned {id}." + " It is not kept, so it is fitted again on what is stored up to its time." * (not is_kept))


@app.command()
def unpin(domain: str, scope: Scope = "", data: Data = None) -> None:
    """Have the latest model decide again."""
    with open_client(data) as client:
        if not any(each.pinned for each in client.models(domain, scope=scope)):
            raise Refused("invalid", f"no model of {domain!r} is pinned in scope {scope!r}")
        client.unpin(domain, scope=scope)
    say(f"The latest model of {domain!r} decides.")
