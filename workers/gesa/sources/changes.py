"""Kafka Connect's and Debezium's envelopes. Their own fields stay, so expressions may go either way."""

import base64
from decimal import Decimal
from typing import Any

Json = dict[str, Any]

_REMOVALS = "d", "t"


def opened(record: Json) -> Json:
    """With the payload's fields, and those of a changed row, at the top."""
    if "payload" in record and record.keys() == {"schema", "payload"} and isinstance(record["payload"], dict):
        payload = _with_decimals(record["payload"], record["schema"])
        record = {"payload": payload} | payload
    if is_change(record):
        row = record.get("after") or record.get("before")
        return (
            record
            | (row if isinstance(row, dict) else {})
            | {name: record.get(name) for name in ("before", "after", "op")}
        )
    return record


def is_change(record: Json) -> bool:
    """Whether Debezium wrote it."""
    return "op" in record and record["op"] in ("c", "r", "u", *_REMOVALS) and ("after" in record or "before" in record)


def is_removal(record: Json) -> bool:
    """A deleted row, or a truncated table."""
    return is_change(record) and record["op"] in _REMOVALS


def unscaled(digits: bytes, scale: int) -> float:
    """A decimal as Java writes it."""
    return float(Decimal(int.from_bytes(digits, signed=True)).scaleb(-scale))


def _with_decimals(value: Any, schema: Any) -> Any:
    """Connect's JSON has them in base64, and only its schema says so."""
    if value is None or not isinstance(schema, dict):
        return value
    if schema.get("name") == "org.apache.kafka.connect.data.Decimal" and isinstance(value, str):
        return unscaled(base64.b64decode(value), int(schema["parameters"]["scale"]))
    if schema.get("name") == "io.debezium.data.VariableScaleDecimal":
        return unscaled(base64.b64decode(value["value"]), value["scale"])
    if isinstance(value, list):
        return [_with_decimals(item, schema.get("items")) for item in value]
    if isinstance(value, dict):
        fields = {each.get("field"): each for each in schema.get("fields") or ()}
        return {name: _with_decimals(item, fields.get(name)) for name, item in value.items()}
    return value
