"""`gesa forget`."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer
from msgspec import UNSET

from gesa.cli.common import Data, open_client, print_lines, say
from gesa.errors import GesaError
from gesa.messages.base import encode
from gesa.messages.erasures import Target, target_of

if TYPE_CHECKING:
    from gesa.admin.eraser import Extent


def forget(
    episode: Annotated[list[str] | None, typer.Option(metavar="ID")] = None,
    conversation: Annotated[list[str] | None, typer.Option(metavar="ID")] = None,
    domain: Annotated[list[str] | None, typer.Option(metavar="NAME")] = None,
    subject: Annotated[list[str] | None, typer.Option(metavar="NAME")] = None,
    scope: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Of what is named. Alone, the whole scope.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    history: Annotated[bool, typer.Option("--list", help="Print the record of past erasures instead.")] = False,
    data: Data = None,
) -> None:
    """Erase episodes, conversations, subjects, domains or scopes, for good. Repeat a flag to name several."""
    if history and any(each is not None for each in (episode, conversation, domain, scope, subject)):
        raise GesaError("--list prints the whole record, and erases nothing; give it alone")
    flags = {"episode": episode, "conversation": conversation, "domain": domain, "scope": scope, "subject": subject}
    names: dict[str, Any] = {name: UNSET if value is None else value for name, value in flags.items()}
    target = None if history else target_of(**names)
    with open_client(data) as client:
        if target is None:
            print_lines(map(encode, client.erasures()))
            return
        erasure = client.forget(**names, confirm=None if yes else _ask)
    if erasure is None:
        raise GesaError("nothing was erased; answer yes, or add --yes")
    if any(
        (erasure.episodes, erasure.conversations, erasure.rejects, erasure.outcomes, erasure.exposures, erasure.facts)
    ):
        print_lines([encode(erasure)])
    else:
        hint = "; if it has a scope, add --scope" if scope is None and episode is None else ""
        say(f"Nothing is stored for the {target}{hint}.")


def _ask(target: Target, extent: "Extent") -> bool:
    say(
        f"Found for the {target}: {len(extent.episodes):,} episodes and {len(extent.rejects):,} rejects. "
        + f"Outcomes that name a subject: {len(extent.outcomes):,}. " * bool(extent.outcomes)
        + f"Records of recommendations: {len(extent.exposures):,}. " * bool(extent.exposures)
        + f"Facts: {len(extent.facts):,}. " * bool(extent.facts)
        + f"All turns of {len(extent.conversations):,} conversations go with them.\n"
        "This cannot be undone, and their ids cannot be used again. Erase them? [y/N]"
    )
    return sys.stdin.readline().strip().lower() in ("y", "yes")
