"""Untidy events that name subjects, and who is credited with each, by brute force. Uses nothing of gesa."""

from collections import defaultdict

from tests.support.events import at

WINDOW_DAYS = 7


def events_of(dice, scope, size=12):
    """Pairs of a topic and an event. Times are whole days, so that ties and the window's edge are common."""
    events = []

    def someone():
        return {"subject": dice.choice(["ann", "bob"]), "scope": scope}

    for number in range(size):
        for revision in range(1, dice.choice([2, 2, 3, 4])):
            taken = {"context": {"domain": dice.choice("xxxy")}, "action": {"type": dice.choice("ab")}}
            taken |= someone() if dice.random() < 0.9 else {"scope": scope}
            events.append(
                ("actions", {"id": f"e{number}", "revision": revision, "timestamp": at(dice.randrange(12))} | taken)
            )
        about = {"id": f"o{number // 2}", "domain": "xy"[number % 2], **someone()}
        about |= {"actionType": dice.choice("ab")} if dice.random() < 0.3 else {}
        for revision in dice.sample([1, 2, 5], dice.choice([1, 1, 2, 3])):
            told = {"revision": revision, "reward": dice.randrange(-9, 99), "observedAt": at(dice.randrange(20))}
            events.append(("outcomes", about | told | (someone() if dice.random() < 0.1 else {})))
    return events


def credited(events):
    """By scope and episode id, each part's reward. Those without a match are under None."""
    actions, outcomes, found = {}, defaultdict(dict), defaultdict(dict)
    for topic, event in sorted(events, key=lambda pair: pair[1]["revision"]):
        if topic == "actions":
            actions[event["scope"], event["id"]] = event
        else:
            outcomes[event["scope"], event["domain"], event["id"]][event["revision"]] = event
    by_scope = defaultdict(list)
    for (scope, _), action in actions.items():
        by_scope[scope].append(action)
    for (scope, domain, id), revisions in outcomes.items():
        observed, latest = _day(revisions[min(revisions)]["observedAt"]), revisions[max(revisions)]
        matches = [
            (action["timestamp"], action["id"])
            for action in by_scope[scope]
            if (action["context"]["domain"], action.get("subject")) == (domain, latest["subject"])
            and 0 <= observed - _day(action["timestamp"]) <= WINDOW_DAYS
            and latest.get("actionType") in (None, action["action"]["type"])
        ]
        found[(scope, max(matches)[1]) if matches else None][id if matches else (scope, domain, id)] = latest["reward"]
    return dict(found)


def parts_of(episodes):
    """Of episodes in wire form, as `credited` gives them."""
    return {
        (each.get("scope", ""), each["id"]): {part["part"]: part["reward"] for part in each["outcome"]["parts"]}
        for each in episodes
    }


def _day(time):
    return int(time[8:10])
