"""Commands that put data in and take it out."""

from enum import StrEnum
from typing import Annotated, cast

import msgspec
import typer

from gesa.cli.common import Data, Tally, open_client, print_lines, say
from gesa.decoding.decode import InputKind
from gesa.decoding.envelopes import unwrap
from gesa.decoding.records import LocalRecord
from gesa.errors import GesaError
from gesa.files.lines import read_batches
from gesa.messages import times
from gesa.messages.base import encode
from gesa.messages.events import Feature

File = Annotated[str, typer.Argument(help="JSON Lines, plain or gzipped; - is stdin.")]


class Events(StrEnum):
    """What `gesa send` can send."""

    actions = "actions"
    outcomes = "outcomes"
    turns = "turns"


def send(events: Events, file: File, data: Data = None) -> None:
    """Send events. What is refused is kept as a reject, and the exit code is then 1."""
    lines, tally = 0, Tally()
    with open_client(data) as client:
        for batch in read_batches(file, 5000):
            now = times.now() // 1000
            records = [LocalRecord(number, now, line) for number, line in batch]
            tally.note(client.record_json(cast(InputKind, events.removesuffix("s")), records))
            lines += len(batch)
    say(f"Sent {lines:,} lines of {events}.{tally.remarks}" + " See `gesa rejects`." * bool(tally.refused))
    raise typer.Exit(tally.exit_code)


def ask(file: File, data: Data = None) -> None:
    """Ask queries, and print one reply a line, in order."""
    with open_client(data) as client:
        for batch in read_batches(file, 200):
            queries = [query for _, line in batch for query in unwrap(line) or [line]]
            print_lines(map(encode, client.ask_json(queries)))


def recommend(
    domain: str,
    features: Annotated[list[str] | None, typer.Argument(metavar="[FEATURE=VALUE]...", show_default=False)] = None,
    dimension: Annotated[str | None, typer.Option(help="The part of the domain.")] = None,
    candidate: Annotated[list[str] | None, typer.Option(help="May be repeated.  [default: the actions seen]")] = None,
    scope: Annotated[str, typer.Option(help="A tenant, team or user.")] = "",
    subject: Annotated[str | None, typer.Option(help="Whom it is for; it decides the holdout.")] = None,
    data: Data = None,
) -> None:
    """Ask what to do, and print the answer for people. A value in "quotes" stays text."""
    given: dict[str, Feature] = {}
    for name, value in map(_feature, features or ()):
        if given.setdefault(name, value) != value:
            raise GesaError(f"the feature {name!r} is given twice; expected one value")
    context = {"domain": domain, "dimension": dimension, "features": given}
    with open_client(data) as client:
        reply = client.recommend(context, candidate or None, scope=scope, subject=subject)
        if not reply.alternatives_considered:
            known = ", ".join(client.status().domains) or "none"
            raise GesaError(f"{reply.reasoning} Import more, or add --candidate ACTION; the domains are: {known}")
    print(f"{reply.strategy.type if reply.strategy else 'No action'}\n{reply.reasoning}")
    for rank, each in enumerate(reply.alternatives_considered):
        reward = "unknown" if each.expected_reward is None else f"{each.expected_reward:.3g}"
        reward += f" ({each.interval[0]:.3g} to {each.interval[1]:.3g})" if each.interval else ""
        if rank < 10 or (reply.strategy and each.type == reply.strategy.type):
            print(f"  {each.type}: expected reward {reward}, {each.support:,} episodes, chance {each.probability:.1%}")
    if reply.episode_refs:
        print("The most similar episodes:", ", ".join(reply.episode_refs))
    for warning in reply.warnings:
        print("!", warning)


def _feature(pair: str) -> tuple[str, Feature]:
    name, equals, value = pair.partition("=")
    if not equals:
        raise GesaError(f"the feature {pair!r} has no value; expected NAME=VALUE")
    try:
        return name, msgspec.json.decode(value, type=Feature)
    except ValueError:
        return name, value
