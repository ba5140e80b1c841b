from datetime import UTC, datetime, timedelta

NOON = datetime(2026, 3, 3, 12, tzinfo=UTC)


def at(days=0.0):
    return (NOON + timedelta(days=days)).isoformat().replace("+00:00", "Z")


def action(id, type="restart", domain="ops", context=None, **fields):
    return {
        "id": id,
        "timestamp": at(),
        "context": {"domain": domain, **(context or {})},
        "action": {"type": type},
    } | fields


def outcome(id, success=True, **fields):
    return {"episodeId": id, "success": success, "observedAt": at(1)} | fields


def record(client, id, success=True, **fields):
    client.record_action(action(id, **fields))
    client.record_outcome(outcome(id, success, **{name: fields[name] for name in {"scope"} & set(fields)}))


def exported(client):
    return [episode.to_dict() for episode in client.export()]
