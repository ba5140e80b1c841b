"""The labelled dialogs, in one form."""

import json
import zlib
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from tests.support.public_data import PUBLIC_DATA

FOLDS = 5
RELATIONS = ["revision", "follow_up", "new_task"]


class Dialog(NamedTuple):
    source: str
    name: str  # dialogs of one name fall into one fold
    turns: list[tuple[str, str, str | None]]  # role, text and label

    @property
    def fold(self):
        return zlib.crc32(f"{self.source} {self.name}".encode()) % FOLDS


class Task(NamedTuple):
    subject: object
    turns: list[tuple[str, str]]


def structflow():
    return [
        _exchange("structflow", row["dialog"], row, row["next"], row["relation"])
        for row in _lines(PUBLIC_DATA / "dialogs" / "structflow.jsonl")
    ]


def tasks():
    """A turn that is not a new task is labelled `same`, as it may be either of the other two."""
    labels = {True: "new_task", False: "same", None: None}
    return [
        Dialog("tasks", row["id"], [(turn["role"], turn["text"], labels[turn.get("newTask")]) for turn in row["turns"]])
        for row in _lines(PUBLIC_DATA / "dialogs" / "tasks.jsonl")
    ]


def tiage(part):
    """Each chat twice, so that each speaker is the user once."""
    labels = {"1": "shift", "0": "same", "-1": None}
    dialogs = []
    for name, chat in json.loads((PUBLIC_DATA / "dialogs" / f"tiage_{part}.json").read_text()).items():
        for user in 0, 1:
            turns = [
                ("user", text, labels[label] if at > 1 else None) if at % 2 == user else ("assistant", text, None)
                for at, (text, label) in enumerate(chat)
            ]
            dialogs.append(Dialog("tiage", name, turns))
    return dialogs


def model_labelled():
    return [
        _exchange("model-labelled", number, row, row[relation], relation)
        for number, row in enumerate(_lines(Path(__file__).with_name("model_labelled_relations.jsonl")))
        for relation in RELATIONS
    ]


def corrections(folder=Path(__file__).parent):
    """Short turns without a cue, model-labelled."""
    return [
        _exchange("corrections", number, row, row[relation], relation)
        for number, row in enumerate(_lines(folder / "model_labelled_corrections.jsonl"))
        for relation in RELATIONS[:2]
    ]


def settings():
    """Model-written tasks, by setting. Those of one setting are on neighbouring subjects."""
    found = defaultdict(list)
    for row in _lines(Path(__file__).with_name("model_labelled_tasks.jsonl")):
        turns = [(["user", "assistant"][at % 2], text) for at, text in enumerate(row["turns"])]
        found[row["setting"]].append(Task(row["subject"], turns))
    return found


def tasks_apart():
    """The tasks that `tasks` has joined. Their subjects are not known."""
    found = []
    for dialog in tasks():
        for at, (role, text, label) in enumerate(dialog.turns):
            if not at or label == "new_task":
                found.append(Task(None, []))
            found[-1].turns.append((role, text))
    return found


def chained(source, name, some, dice, times=1, follows=lambda one, other: True):
    """Each task after one on another subject, of which half are cut short."""
    made = []
    for task in some * times:
        if others := [each for each in some if each.subject != task.subject and follows(each, task)]:
            before = dice.choice(others).turns
            before = before[: 2 * dice.randint(1, max(len(before) // 2, 1))] if dice.random() < 0.5 else before
            labelled = [
                (role, text, None if role != "user" else "same" if at else "new_task")
                for at, (role, text) in enumerate(task.turns)
            ]
            made.append(Dialog(source, name, [(*turn, None) for turn in before[-6:]] + labelled))
    return made


def _exchange(source, name, row, following, label):
    turns = [("user", row["user"], None), ("assistant", row["assistant"], None), ("user", following, label)]
    return Dialog(source, str(name), turns)


def _lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]
