"""The logs of Azure Personalizer and Vowpal Wabbit, as one row for each action that was taken."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from xxhash import xxh32_hexdigest

from gesa.errors import Refused
from gesa.files.records import json_lines
from gesa.files.source import Cells, Row, Source
from gesa.files.text import open_text
from gesa.messages.personalizer import DEFAULT_DOMAIN, merge_features

_CANDIDATES_BYTES = 4096


def looks_like_dsjson(head: str) -> bool:
    """By the start of the file."""
    return head[:1] == "{" and '"_label_cost"' in head and '"_multi"' in head


def read_dsjson(path: Path, encoding: str) -> tuple[Source, str | None]:
    """Also says how many lines are passed over."""

    def rows() -> Iterator[Row]:
        with open_text(path, encoding) as file:
            for number, line in json_lines(file):
                try:
                    found = [line] if isinstance(line, Refused) else [] if _is_passed_over(line) else _episodes(line)
                except (LookupError, TypeError, AttributeError, RecursionError) as error:
                    expected = "expected a dsjson decision with c._multi, a and p, or _outcomes"
                    found = [Refused("invalid", f"{expected} ({type(error).__name__}: {error})")]
                yield from ((number, each) for each in found)

    with open_text(path, encoding) as file:
        passed = sum(_is_passed_over(line) for _, line in json_lines(file))
    note = (
        f"Passed over, as Personalizer did: {passed:,} lines of late rewards, or of events that were never activated."
    )
    return Source(rows, typed=True, constants={"context.domain": DEFAULT_DOMAIN}), note if passed else None


def _is_passed_over(line: Any) -> bool:
    return isinstance(line, dict) and (line.get("_skipLearn") is True or ("c" not in line and "RewardValue" in line))


def _episodes(line: dict[str, Any]) -> list[Cells | Refused]:
    """`a` counts the actions from 1, and a slot's `_a` from 0. Both have the one that was taken first."""
    shared = dict(line["c"])
    actions, given = [_action(each, at) for at, each in enumerate(shared["_multi"])], shared.pop("FromUrl", [])
    features = merge_features([*(given if isinstance(given, list) else [given]), shared])
    id, slots = line.get("EventId"), line.get("_outcomes")
    if not slots:
        taken = line["_labelIndex"] if "_labelIndex" in line else line.get("_label_Action", line["a"][0]) - 1
        chance = line.get("_label_probability") or line["p"][0]
        order = [taken, *(each - 1 for each in line.get("a", range(1, len(actions) + 1)))]
        slots = [{"_a": order, "_p": [chance], "_label_cost": line.get("_label_cost"), "_o": line.get("o")}]
    episodes: list[Cells | Refused] = []
    for at, slot in enumerate(slots):
        if min(slot["_a"]) < 0:
            raise IndexError("an action's number is out of range")
        (type, own), offered = actions[slot["_a"][0]], list(dict.fromkeys(actions[each][0] for each in slot["_a"]))
        observed = [each["EnqueuedTimeUtc"] for each in slot.get("_o") or () if "EnqueuedTimeUtc" in each]
        cells = {
            "id": f"{id}:{at}" if id and at else id or slot.get("_id"),
            "timestamp": line.get("Timestamp"),
            "context.features": features or None,
            "action.type": type,
            "action.features": own or None,
            "action.source": "automatic",
            "action.probability": slot["_p"][0],
            "action.candidates": offered if len(json.dumps(offered)) <= _CANDIDATES_BYTES else None,
            "action.slot": at if "_outcomes" in line else None,
            "outcome.reward": None if slot.get("_label_cost") is None else 0 - slot["_label_cost"],
            "outcome.observedAt": min(observed, default=line.get("Timestamp")),
        }
        cells["idPerDomain"] = True if cells["id"] else None  # a row without an id is named after its cells
        episodes.append({name: value for name, value in cells.items() if value is not None})
    return episodes


def _action(fields: dict[str, Any], place: int) -> tuple[str, dict[str, Any]]:
    """Personalizer logs an action's id under `i` and its features under `j`. Without an id, its features name it."""
    is_personalizers = isinstance(fields.get("i"), dict) and "id" in fields["i"]
    own = fields.get("j", []) if is_personalizers else fields
    features = merge_features(own if isinstance(own, list) else [own])
    name = fields["i"]["id"] if is_personalizers else fields.get("_tag")
    if name is None:
        name = "action-" + (xxh32_hexdigest(json.dumps(features, sort_keys=True).encode()) if features else str(place))
    return str(name), features
