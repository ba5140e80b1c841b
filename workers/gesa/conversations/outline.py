"""An episode's steps in brief. Where they do not all fit, the goal, the turning points and the end are kept."""

from collections.abc import Sequence
from typing import Any

from gesa.conversations.state import StitchedTurn
from gesa.messages.base import encode
from gesa.messages.turns import Step, Turn

_STEP_CHARS = 600
_OUTLINE_CHARS = 12_000
_ENDING = 3
_GAP = "…"


def clip(text: str, most: int) -> str:
    """From the middle, as a conclusion tends to come last."""
    if len(text) <= most:
        return text
    tail = (most - 1) // 3
    return text[: most - 1 - tail] + _GAP + text[len(text) - tail :] if most > 0 else ""


def outline(said: Sequence[StitchedTurn]) -> list[Step]:
    """An episode's most important steps, within a budget of characters."""
    steps = [_step(each, each.turn) for each in said if each.turn and each.role != "system"]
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
    gapped = ([_GAP] * (number > 0 and number - 1 not in lines) + [lines[number]] for number in sorted(lines))
    return "\n".join(header + [line for some in gapped for line in some])


def _by_importance(steps: Sequence[Step]) -> list[int]:
    """The last step, the goal, the last turning point and its sequel, the ending, other turning points, the rest."""
    latest_first = list(range(len(steps) - 1, -1, -1))
    turns = [each for at in latest_first if steps[at].turning_point for each in (at + 1, at) if each < len(steps)]
    goal = [at for at, step in enumerate(steps) if step.role == "user"][:1]
    return list(dict.fromkeys(latest_first[:1] + goal + turns[:2] + latest_first[:_ENDING] + turns + latest_first))


def _step(said: StitchedTurn, turn: Turn) -> Step:
    parts, tool = [turn.words], turn.tool
    if tool:
        call = f"{tool.name or 'tool'}({clip(_as_text(tool.input), _STEP_CHARS // 3)})"
        result = _as_text(tool.output if tool.error in (None, False, True, "") else tool.error)
        parts = [call, "failed:" if tool.error else "->" * bool(result), result, turn.words * (turn.words != result)]
    text = " ".join(clip(" ".join(parts), 4 * _STEP_CHARS).split())
    return Step(said.id, said.role, clip(text, _STEP_CHARS), said.relation == "revision" or bool(tool and tool.error))


def _as_text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else encode(value).decode()
