"""Stores of conversations, filled through the public API."""

import tempfile
from contextlib import contextmanager

import gesa


@contextmanager
def fresh_store(**settings):
    with tempfile.TemporaryDirectory(prefix="gesa-bench-") as folder, gesa.open(folder, **settings) as memory:
        yield memory


def record_dialogs(memory, conversations, scope=""):
    """Each is a list of roles and texts. All are of one age."""
    for number, turns in enumerate(conversations):
        where = {"conversationId": number, "scope": scope, "timestamp": "2026-03-03T09:00:00Z"}
        for at, (role, text, *_) in enumerate(turns):
            memory.record_turn(where | {"id": at, "role": role, "text": text})
        memory.record_turn(where | {"id": "end", "close": "finalize"})
