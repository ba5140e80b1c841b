"""Evaluates the stored domains."""

from collections.abc import Iterator, Sequence
from itertools import chain

from gesa.errors import Refused
from gesa.evaluation.report import Advance, Log, check_policies
from gesa.join.store import JoinStore
from gesa.messages.evaluations import Evaluation
from gesa.messages.events import fold
from gesa.settings import Settings


def evaluate(
    cold: JoinStore,
    settings: Settings,
    domain: str | None,
    scope: str | None,
    policies: Sequence[str],
    advance: Advance,
) -> Iterator[Evaluation]:
    check_policies(policies)
    stored = cold.domains(scope)
    wanted = [key for key in stored if domain is None or key[1] == fold(domain)]
    if domain is not None and not wanted:
        known = ", ".join(sorted({name for _, name in stored})[:20]) or "none yet"
        raise Refused("invalid", f"there is no episode in the domain {domain!r}; the domains are: {known}")
    for key in wanted:
        log = Log(chain.from_iterable(cold.episode_rows(*key)), settings.domain(key[1]))
        yield log.evaluate(*key, policies, advance)
