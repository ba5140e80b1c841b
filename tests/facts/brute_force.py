"""What the docs say that a feature is, by looking at every event. It uses nothing of gesa. Times are seconds."""

from collections import defaultdict
from fnmatch import fnmatch

DAY = 86_400


def time_of(fact):
    return min(fact["timestamp"], fact.get("changedAt", fact["timestamp"]))


def holding(facts, time):
    """Returns the revision of each fact that held at that time."""
    revisions, held = defaultdict(dict), []
    for fact in facts:
        revisions[fact.get("scope", ""), fact["name"], fact["id"]][fact.get("revision", 1)] = fact
    for own in revisions.values():
        current = before = None
        for _, fact in sorted(own.items()):
            has_moved_on = before is None or time_of(fact) > time_of(before)
            if "changedAt" not in fact or (time_of(fact) if has_moved_on else fact["changedAt"]) <= time:
                current = fact
            before = fact
        if current and time_of(current) <= time and not current.get("deleted"):
            held.append(current)
    return held


def features(definitions, facts, actions, scope, domain, subject, time):
    def is_theirs(event):
        return (event.get("scope", ""), event.get("subject")) == (scope, subject)

    current = {
        (each.get("scope", ""), each["id"]): each for each in sorted(actions, key=lambda a: a.get("revision", 1))
    }
    episodes = [each for each in current.values() if is_theirs(each) and each["context"]["domain"] == domain]
    held, found = list(filter(is_theirs, holding(facts, time))), {}
    for name, definition in definitions.items():
        if "fact" in definition:
            own = [each for each in held if each["name"] == definition["fact"]]
            cleared = max((time_of(each) for each in own if each.get("clears")), default=0)
            rows = [(time_of(each), each["id"], each.get("values", {})) for each in own if time_of(each) > cleared]
        else:
            rows = [
                (each["timestamp"], each["id"], each["action"])
                for each in episodes
                if each["timestamp"] < time and any(fnmatch(each["action"]["type"], p) for p in definition["actions"])
            ]
        rows = sorted((row for row in rows if row[0] > time - definition.get("within", time)), key=lambda row: row[:2])
        if (take := definition["take"]) == "count":
            found[name] = len(rows)
        elif take == "sum":
            found[name] = sum(values[definition["value"]] for _, _, values in rows)
        elif rows and take == "days_since":
            found[name] = round((time - rows[-1][0]) / DAY, 6)
        elif rows and (value := definition.get("value", "type")) in rows[-1][2]:
            found[name] = rows[-1][2][value]
    return found
