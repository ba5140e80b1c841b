import random
import signal

import pytest

from tests.support.events import exported
from tests.support.turns import control, random_events, say, turn
from tests.support.waiting import until

STEPS = ["traces", "recollections", "lifecycle"]


def send(installation, events):
    for event in events:
        installation.send("turns", event, key=event["conversationId"])


def by_conversation(lifecycle):
    """Without repeats, in order within each conversation."""
    first = {
        event["eventId"]: (event["conversationId"], event["type"], event["sessionId"], event["episodeId"])
        for event in lifecycle
    }
    return sorted(first.items(), key=lambda item: item[1][0])


@pytest.mark.slow
def test_kill_9_in_mid_conversation_changes_nothing(installation, store, embedder, tmp_path):
    events = list(random_events(random.Random(7), 120))
    events += [
        turn("goal", text="Unclog the kitchen sink", conversation="z"),
        turn("fix", "assistant", conversation="z"),
    ]
    say(store, *events)
    undisturbed = by_conversation(event.to_dict() for event in store.lifecycle())

    installation.start("join", wait=False)
    installation.start("query", wait=False)
    client = installation.client()
    for number, step in enumerate(STEPS):
        send(installation, events[30 * number : 30 * number + 30])
        worker = installation.start("conversations", module="tests.faults.rigged_worker", wait=False)
        installation.rig(worker, step)
        assert worker.process.wait(120) == -signal.SIGKILL
        installation.redis.flushall()
    assert not client.replay("The sink is blocked").replays
    send(installation, events[90:] + events[:10])
    installation.start("conversations", wait=False)

    until(lambda: len(by_conversation(installation.read("lifecycle"))) >= len(undisturbed), what="the idle timers")
    assert by_conversation(installation.read("lifecycle")) == undisturbed
    assert by_conversation(event.to_dict() for event in client.lifecycle()) == undisturbed
    until(lambda: client.status() == store.status())
    assert exported(client) == exported(store)

    say(client, control("thanks", "z", outcome={"success": True}))
    until(
        lambda: (
            [each.outcome and each.outcome.success for each in client.replay("The sink is blocked").replays] == [True]
        )
    )
