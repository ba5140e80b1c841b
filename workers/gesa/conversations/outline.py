"""An episode's steps in brief. Where not all fit, the goal, the changes, the turning points and the end stay."""

import re
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

from gesa.conversations.state import StitchedTurn
from gesa.messages.base import encode
from gesa.messages.turns import Step, Turn

_STEP_CHARS = 600
_OUTLINE_CHARS = 12_000
_ENDING = 3
GAP = "…"
_CHANGES = r"edit|write|patch|replace|create|insert|update|delete|remove|rename|move|apply|set|save|commit|push|merge"
_CHANGES += r"|deploy|install|upgrade|migrate|restart|rollback|revert|send|book|pay"
_CHANGING_TOOL = re.compile(rf"(?:^|[^a-zA-Z])(?:{_CHANGES})(?![a-z])|(?:{_CHANGES.title()})(?![a-z])")
_ESCAPED_SPACE = re.compile(r"(?<!\\)\\[nrt]")  # in JSON, it would run into the next word
_SHELL = re.compile(r"bash|sh(?:ell)?$|exec|run|terminal|command", re.IGNORECASE)
_CHANGING_COMMAND = re.compile(rf"\b(?:{_CHANGES}|apply_patch|sed -i|tee|rm|mv|cp|mkdir|chmod|chown)\b| >>? ?[\w./~]")


def clip(text: str, most: int) -> str:
    """From the middle, as a conclusion tends to come last."""
    if len(text) <= most:
        return text
    tail = (most - 1) // 3
    return text[: most - 1 - tail] + GAP + text[len(text) - tail :] if most > 0 else ""


def outline(said: Sequence[StitchedTurn]) -> list[Step]:
    """An episode's most important steps, within a budget of characters."""
    steps = [step_of(each, each.turn) for each in said if each.turn and each.role != "system"]
    steps = [step for step in steps if step.text]
    room, kept = _OUTLINE_CHARS, []
    for number in _by_importance(steps):
        room -= len(steps[number].text)
        if room >= 0:
            kept.append(number)
    return [steps[number] for number in sorted(kept)]


def summarise(steps: Sequence[Step], failed: bool, most: int) -> str:
    """One line a step, in time order, in at most that many characters."""
    header = ["FAILED"] * failed
    whole = [f"{step.role}: {step.text}" for step in steps]
    if len("\n".join(header + whole)) <= most:
        return "\n".join(header + whole)
    lines: dict[int, str] = {}
    for rank, number in enumerate(_by_importance(steps)):
        trial = lines | {number: clip(whole[number], most // 3 if rank == 0 else max(most // 6, 20))}
        if len(_joined(header, trial)) <= most:
            lines = trial
    return _joined(header, lines)[:most]


def _joined(header: list[str], lines: dict[int, str]) -> str:
    gapped = ([GAP] * (number > 0 and number - 1 not in lines) + [lines[number]] for number in sorted(lines))
    return "\n".join(header + [line for some in gapped for line in some])


def full_text(turn: Turn) -> str:
    """All that a turn says, with its tool's call and result."""
    return _ESCAPED_SPACE.sub(" ", _text_of(turn, sys.maxsize)) if turn.tool else turn.words


def step_of(said: StitchedTurn, turn: Turn) -> Step:
    """In brief, on one line."""
    text = " ".join(clip(_text_of(turn, _STEP_CHARS // 3), 4 * _STEP_CHARS).split())
    return Step(
        said.id, said.role, clip(text, _STEP_CHARS), said.relation == "revision" or bool(turn.tool and turn.tool.error)
    )


def _by_importance(steps: Sequence[Step]) -> list[int]:
    """The last step, the goal, the last change, the last turning point and its sequel, other changes, the ending, other
    turning points, and the rest. Of those, the steps of a tool that is seldom used come first, and repeats last.
    """
    latest_first = list(range(len(steps) - 1, -1, -1))
    turns = [each for at in latest_first if steps[at].turning_point for each in (at + 1, at) if each < len(steps)]
    goal = [at for at, step in enumerate(steps) if step.role == "user"][:1]
    changes = [at for at in latest_first if _changes_something(steps[at])]
    calls = [step.text.partition(" -> ")[0] if step.role == "tool" else step.text for step in steps]
    last_of = {call: at for at, call in enumerate(calls)}
    kinds = [step.text.partition("(")[0] if step.role == "tool" else "" for step in steps]
    uses = Counter(kinds)
    ending = [at for at in latest_first[:_ENDING] if last_of[calls[at]] == at]
    rest = sorted(latest_first, key=lambda at: (last_of[calls[at]] != at, not kinds[at] or uses[kinds[at]] > 1))
    first = latest_first[:1] + goal + changes[:1] + turns[:2] + changes[:_ENDING] + ending
    return list(dict.fromkeys(first + turns + changes + rest))


def _changes_something(step: Step) -> bool:
    if step.role != "tool" or step.turning_point:
        return False
    name, _, given = step.text.partition(" -> ")[0].partition("(")
    return bool(_CHANGING_TOOL.search(name) or (_SHELL.search(name) and _CHANGING_COMMAND.search(given)))


def _text_of(turn: Turn, most_input: int) -> str:
    if not (tool := turn.tool):
        return turn.words
    call = f"{tool.name or 'tool'}({clip(_as_text(tool.input), most_input)})"
    result = _as_text(tool.output if tool.error in (None, False, True, "") else tool.error)
    more = [each for each in (_as_text(tool.output), turn.words) if each != result]
    return " ".join([call, "failed:" if tool.error else "->" * bool(result), result, *more])


def _as_text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else encode(value).decode()
