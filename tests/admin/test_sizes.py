"""Work that must grow with the episodes, and not with their revisions' pairs or with their domains."""

from pathlib import Path

from gesa.stores.clickhouse import ClickHouse
from tests.support.capped import run_capped
from tests.support.commands import as_lines, call_gesa
from tests.support.events import action, at, outcome


def test_an_episode_with_thousands_of_revisions_is_forgotten_in_linear_time():
    for name, make in ("actions", action), ("outcomes", outcome):
        Path(name).write_bytes(as_lines(*(make("a", revision=number) for number in range(1, 3001))))
        call_gesa("send", name, name)
    run_capped("forget", "--episode=a", "--yes", megabytes=700, cpu_seconds=20)
    assert call_gesa("export")[0] == b""


def test_small_domains_are_read_together(store, monkeypatch):
    for number in range(600):
        scope, domain = "ab"[number % 2], f"d{number // 4:03}"
        store.record_action(
            action(f"{number:03}", domain=domain, scope=scope, timestamp=at(number), outcome={"reward": 1})
        )
    store.record_action(action("001", domain="moved", scope="b", revision=2))
    assert len(store.retrieve("d007", scope="a").matches) == 2
    queries, select = [], ClickHouse.select
    monkeypatch.setattr(ClickHouse, "select", lambda *given, **more: queries.append(given) or select(*given, **more))

    exported = [(each.scope, each.context.domain, each.id) for each in store.export()]
    assert exported == sorted(exported) and len(exported) == 600 and exported[-1] == ("b", "moved", "001")
    matches = store.retrieve("elsewhere", scope="a", cross_domain=True, limit=1000, as_of=at(700)).matches
    assert [match.episode.id for match in matches] == [f"{number:03}" for number in range(598, -1, -2)]
    assert len(store.evaluate(scope="a", policies=["uniform"])) == 150
    assert len(queries) < 30
