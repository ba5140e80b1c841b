"""What the stored fixtures hold. To keep a format, run this with its release: python story.py FOLDER"""

import contextlib
import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

import gesa

SETTINGS = {"embedding_model": "/no/such/model"}


def action(id, scope, domain="tickets", **fields):
    situation = {"context": {"domain": domain, "features": {"plan": "pro"}}, "action": {"type": "refund"}}
    return {"id": id, "scope": scope, "timestamp": "2026-03-03T12:00:00Z"} | situation | fields


def outcome(id, **fields):
    return {"episodeId": id, "success": True, "observedAt": "2026-03-04T12:00:00Z"} | fields


def order(id, scope, subject, reward, **fields):
    about = {"id": id, "scope": scope, "domain": "tickets", "subject": subject}
    return about | {"reward": reward, "observedAt": "2026-03-04T12:00:00Z"} | fields


def turn(id, conversation, **fields):
    return {"id": id, "conversationId": conversation, "timestamp": "2026-03-03T12:00:00Z"} | fields


EVENTS = [
    *(("action", action(str(number), "acme")) for number in range(30)),
    *(("outcome", outcome(str(number), notes=f"acme's {number}")) for number in range(25)),
    ("outcome", outcome("0", success=False, revision=2)),
    ("action", action("inline", "", outcome={"reward": 2, "observedAt": "2026-03-04T12:00:00Z"})),
    ("action", action("named", "acme")),
    ("outcome", outcome("named", scope="acme")),
    ("action", action("crossed", "acme")),
    ("outcome", outcome("crossed", scope="globex")),
    ("action", action("moved", "acme")),
    ("action", action("moved", "globex", revision=2)),
    ("outcome", outcome("moved", notes="went along")),
    ("action", action("patient", "acme", deadline="2999-01-01T00:00:00Z")),
    ("action", action("overdue", "acme", deadline="2026-03-05T00:00:00Z")),
    ("outcome", outcome("orphan")),
    ("action", action("erased", "initech", outcome={"success": True, "notes": "SECRET"})),
    ("turn", turn("1", "chat", scope="acme", role="user", text="How do I get a refund?", tags=["billing"])),
    ("turn", turn("2", "chat", scope="acme", role="assistant", text="Ask billing.")),
    ("turn", turn("3", "chat", close="finalize", outcome={"success": True})),
]
EVENTS_OF_FORMAT_9 = [
    ("action", action("shown", "acme", subject="ann")),
    ("action", action("car", "acme")),
    ("outcome", outcome("car", part="wheel", subject="ann")),
]
EVENTS_OF_FORMAT_14 = [
    ("action", action("parts", "acme", holdout=True)),
    ("outcome", outcome("parts", scope="acme", part="click", reward=0.5)),
    ("outcome", outcome("parts", part="order", reward=40, metrics={"items": 2})),
    ("action", action("offer", "acme", subject="bob")),
    ("action", action("offer", "globex", subject="bob")),
    ("outcome", order("o1", "acme", "bob", 7)),
    ("outcome", order("o1", "acme", "bob", 3, revision=2)),
    ("outcome", order("o1", "globex", "bob", 9)),
    ("action", action("later", "globex", subject="bob", timestamp="2026-03-04T00:00:00Z")),
    ("outcome", order("o2", "acme", "nobody", 1)),
    ("outcome", outcome("named orphan", scope="globex")),
]
EVENTS_OF_FORMAT_15 = [
    ("action", action("untimed", "acme", timestamp=None)),
    ("action", {name.replace("timestamp", "TIMESTAMP"): value for name, value in action("loud", "acme").items()}),
    ("action", action("overtaking", "acme", subject="bob", timestamp="2026-03-04T00:00:00Z")),
    ("action", action("corrected", "acme")),
    ("action", action("corrected", "acme", "billing", revision=2, tags=["second"])),
]
REFUSED = [("action", action("1", "globex")), ("action", action("bad", "acme", baseWeight=9))]
JOURNALED_PENDING = action("journaled pending", "acme")
JOURNALED = action("journaled", "acme", outcome={"success": True, "observedAt": "2026-03-04T12:00:00Z"})


# What format 14 stored in ways that later ones do not. Its fixture has them in a store of their own, `faults`.
MISSHAPEN = [
    ("action", action("odd", "acme", subject={"id": 1}, holdout="maybe", action={"type": "refund", "slot": "top"})),
    ("outcome", outcome("odd", scope="acme", part=["wheel"])),
]
REGULAR = [
    ("action", action("regular", "acme", subject="cy")),
    *(("outcome", order(f"r{number:03}", "acme", "cy", number)) for number in range(300)),
]
BYSTANDERS = [
    ("action", action("complete", "globex", subject="dee", tags=["kept"])),
    ("outcome", outcome("complete", scope="globex", reward=2, revision=3, notes="globex's own")),
    ("action", action("credited", "globex", subject="eve")),
    ("outcome", order("g1", "globex", "eve", 5)),
    ("outcome", outcome("credited", scope="globex", part="click", reward=1)),
    ("action", action("pending", "globex")),
]
ERASED = [
    each
    for id in ("complete", "credited", "pending", "alone")
    for each in [
        ("action", action(id, "initech", subject=id)),
        ("outcome", order(id, "initech", id, 1, notes="SECRET")),
    ]
]


def events_of(format):
    later = {9: EVENTS_OF_FORMAT_9, 14: EVENTS_OF_FORMAT_14, 15: EVENTS_OF_FORMAT_15}
    return EVENTS + [each for first, events in later.items() if format >= first for each in events]


def send(store, events):
    for kind, event in events:
        with contextlib.suppress(gesa.Refused):
            getattr(store, f"record_{kind}")(event)


def contents(store, events):
    """All that can be read of the store, in wire form."""
    status, asked = store.status(), [event for kind, event in events if kind == "action"]
    replies = [store.get(each["id"], scope=each["scope"], history=True, id="q").to_dict() for each in asked]
    return {
        "counts": [status.complete, status.pending, status.orphans, status.rejects],
        "get": [reply | {"tier": None} for reply in replies],
        "retrieve": [match.episode.id for match in store.retrieve("tickets", scope="acme", limit=99).matches],
    } | {
        name: [each.to_dict() for each in getattr(store, name)()]
        for name in ("export", "lifecycle", "rejects", "erasures")
    }


def _anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def _keep(folder):
    with gesa.open("data", unique_ids=True, **SETTINGS) as store:  # many of these outcomes name no scope
        send(store, events_of(14))
    with gesa.open("data", **SETTINGS) as store:
        send(store, EVENTS_OF_FORMAT_15 + REFUSED)
        store.forget(scope="initech")
        store.record_action(JOURNALED)
        store.status()
        # The last flush's journal is put back, as a crash leaves it.
        journal, unlink = Path("data/store/gesa.journal"), Path.unlink
        Path.unlink = lambda path, **options: path.name == journal.name or unlink(path, **options)
        store.record_action(JOURNALED)
        store.record_outcome(outcome("journaled", scope="acme", revision=2))
        store.record_action(JOURNALED_PENDING)
        store.backup("backup")
        held = contents(store, events_of(15))
        (folder / "contents.json").write_text(json.dumps(held, separators=(",", ":")) + "\n")
    assert journal.exists()
    for name in "data", "backup":
        with tarfile.open(folder / f"{name}.tar.xz", "w:xz") as archive:
            archive.add(name, filter=_anonymous)


if __name__ == "__main__":
    kept = Path(sys.argv[1]).resolve()
    kept.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        _keep(kept)
