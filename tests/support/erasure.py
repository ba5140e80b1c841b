"""Two of everything, of which one holds the word SECRET wherever it can."""

from gesa.admin.backup import TABLES
from tests.support.events import action, outcome
from tests.support.turns import control, turn

SECRET = "SECRET"


def two_scopes():
    """Events by topic."""
    sent = {"actions": [], "outcomes": [], "turns": []}
    for name, scope, word in ("gone", f"{SECRET}-scope", SECRET), ("kept", "other", "plain"):
        for number in range(25):
            features = {"features": {word: word}}
            sent["actions"].append(action(f"{name}-{number}", word, word, features, scope=scope))
            sent["outcomes"] += [outcome(f"{name}-{number}", notes=word, scope=scope)] if number else []
        sent["outcomes"].append(outcome(f"{name}-1", False, notes=word, revision=2, scope=scope))
        sent["outcomes"].append(outcome(f"{name}-2", notes=word, revision="wrong", scope=scope))
        sent["actions"].append(action(f"{name}-bad", word, word, scope=scope, baseWeight=9))
        sent["turns"] += [
            turn("1", text=f"How do I reset the {word} password?", conversation=name, scope=scope),
            turn("2", "assistant", f"Use the {word} page.", conversation=name, scope=scope),
            turn("3", "nobody", word, conversation=name, scope=scope),
            control("4", name, close="finalize", outcome={"success": True, "notes": word}, scope=scope),
        ]
    return sent


def tables_that_hold(word, clickhouse):
    return {table for table in TABLES if word.lower().encode() in b"".join(clickhouse.dump(table)).lower()}


def files_that_hold(word, folder):
    return [path for path in folder.rglob("*") if path.is_file() and word.encode() in path.read_bytes()]
