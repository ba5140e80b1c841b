"""Keeps the actions that wait for their activation."""

from gesa.messages.base import encode
from gesa.messages.events import ActionEvent, fold
from gesa.stores.clickhouse import ClickHouse

_TYPES = dict.fromkeys(["scope", "id", "domain", "body"], "String")


def defer(clickhouse: ClickHouse, event: ActionEvent) -> None:
    """The latest of an id stands."""
    clickhouse.insert("deferred", _TYPES, [(event.scope, event.id, fold(event.context.domain), encode(event))])


def read_deferred(clickhouse: ClickHouse, scope: str, id: str) -> bytes | None:
    """None if it was never deferred, or has expired."""
    sql = "SELECT body FROM $db.deferred FINAL WHERE scope = {scope:String} AND id = {id:String}"
    return next((bytes(body) for (body,) in clickhouse.rows(sql, {"scope": scope, "id": id})), None)
