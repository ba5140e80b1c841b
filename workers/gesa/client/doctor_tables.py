"""Checks ClickHouse and its tables."""

import re
from collections.abc import Iterator

from gesa.client.findings import Finding
from gesa.stores.backup import is_half_restored
from gesa.stores.cold import ColdStore
from gesa.stores.erasure import ErasureStore
from gesa.stores.migrate import definitions, missing_migrations

_MANY_PARTS = 300


def check_tables(cold: ColdStore, modulus: list[int]) -> Iterator[Finding]:
    """Adds the store's modulus to the list."""
    clickhouse, within = cold.clickhouse, {"name": cold.clickhouse.name}
    yield Finding("ok", f"ClickHouse {clickhouse.rows('SELECT version()')[0][0]} at {clickhouse.address}")
    if missing := missing_migrations(clickhouse):
        yield Finding("FAIL", f"the store lacks the migrations {missing}; run `gesa migrate`")
        return
    found = clickhouse.rows(
        "SELECT name, engine, active_parts FROM system.tables WHERE database = {name:String}", within
    )
    tables = {name: (engine, parts or 0) for name, engine, parts in found}
    columns = set(clickhouse.rows("SELECT table, name FROM system.columns WHERE database = {name:String}", within))
    for name, definition in definitions().items():
        engine, parts = tables.get(name, ("", 0))
        lacking = [each for each in re.findall(r"(?m)^    (\w+) [A-Z]", definition) if (name, each) not in columns]
        if not engine or lacking:
            what = f"lacks the column {lacking[0]}" if engine else "is missing"
            yield Finding("FAIL", f"table {name} {what}; restore a backup into a new database")
        elif engine != "View" and engine.startswith("Replicated") != bool(clickhouse.cluster):
            yield Finding("FAIL", f"table {name} is a {engine}; set GESA_CLICKHOUSE_CLUSTER only for replicated tables")
        elif parts > _MANY_PARTS:
            yield Finding(
                "warn", f"table {name} has {parts:,} parts; raise batch_interval, or give ClickHouse more CPU"
            )
        else:
            yield Finding("ok", f"table {name}")
    if is_half_restored(cold):
        yield Finding("FAIL", "a restore is not finished; if it was cut short, run `gesa restore` again")
    if "erasures" in tables and not all(each.finished for each in ErasureStore(clickhouse).history()):
        yield Finding("FAIL", "an erasure is not finished; if it was cut short, run its `gesa forget` again")
    modulus.append(int(cold.recall("modulus", first=True) or 1))
