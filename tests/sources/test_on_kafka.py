import signal
from contextlib import closing
from pathlib import Path

import pytest
from confluent_kafka import Consumer, Producer
from confluent_kafka.admin import AdminClient, NewTopic

from tests.local.test_local_stack import running_stack
from tests.support.commands import call_gesa, json_lines
from tests.support.erasure import tables_that_hold
from tests.support.events import action, at, exported
from tests.support.serialisers import avro, record_schema
from tests.support.waiting import until

ORDER = record_schema("Order", customer="string", total=["null", "double"], sum="double")


def test_sources_wait_reject_are_mended_and_can_be_read_again(installation, registry, monkeypatch):
    def create(name):
        installation.admin.create_topics([NewTopic(installation.topic(name), 2)])[installation.topic(name)].result()

    def order(customer, total, sum=0):
        return avro(registry, ORDER, {"customer": customer, "total": total, "sum": sum})

    def reward():
        return (
            client.status().lag == 0
            and (episode := client.get("a").episode)
            and episode.outcome
            and episode.outcome.reward
        )

    for name, value in installation.env.items():
        monkeypatch.setenv(name, value)
    fields = {"domain": "'ops'", "subject": "customer", "reward": "total", "observedAt": "_headers.at"}
    orders = {"topic": installation.topic("orders"), "kind": "outcome", "format": "avro", "fields": fields}
    fields = {"context.domain": "'ops'", "subject": "who", "candidates": ["a", "b"]}
    visits = {"topic": installation.topic("visits"), "kind": "query", "fields": fields}
    client = installation.client()
    client.config.set("schema_registry_url", registry.url)
    client.config.set("sources", [orders, visits])
    create("visits")
    installation.send("visits", {"who": "too early"})
    installation.send("actions", action("a", subject="ann"))
    for role in "join", "query":
        installation.start(role, wait=False)
    worker = installation.start("sources")
    assert installation.topic("orders") not in installation.admin.list_topics().topics

    installation.send("visits", *({"who": f"customer-{number}"} for number in range(20)))
    replies = installation.read("recommendations", at_least=20)
    records = list(installation.records("recommendations"))
    assert {each.key().decode() for each in records} == {f"customer-{number}" for number in range(20)}
    assert len({each.partition() for each in records}) > 4 and all(each["event"]["subject"] for each in replies)

    values = order("ann", 1), order("ann", 1), order("ann", None, 40), order("SECRET", None), b"junk"
    registry.is_down = True
    create("orders")
    installation.send("orders", *values, partition=1, headers={"at": at(1)})
    installation.wait_for_log(worker, "waiting: the schema registry")
    registry.is_down = False
    until(lambda: reward() == 2)
    assert [(each.topic, each.partition, each.offset, each.original_base64) for each in client.rejects()] == [
        (orders["topic"], 1, offset, values[offset]) for offset in (2, 3, 4)
    ]
    tried = json_lines(call_gesa("sources", "--try", code=1)[0])[:5]
    assert [("event" in each, each.get("givesNothing")) for each in tried[1:3]] == [(True, None), (False, ["reward"])]

    client.config.set("sources", [orders | {"where": "state == 'paid'"}, visits])
    assert "where names state" in json_lines(call_gesa("sources", "--try", code=1)[0])[0]["warning"]
    assert b"where names state" in call_gesa("doctor")[0]

    client.forget(subject="SECRET")
    orders["fields"]["reward"] = "not_null(total, sum)"
    client.config.set("sources", [orders, visits])
    assert "Sent again: 1. Still refused: 1" in call_gesa("rejects", "--resend", code=1)[1]
    until(lambda: reward() == 42)
    assert tables_that_hold("SECRET", client.clickhouse()) == set()

    before, fields = exported(client), {"context.domain": "'visits'", "action.type": "who"}
    client.config.set("sources", [orders, visits, {"topic": visits["topic"], "kind": "action", "fields": fields}])
    until(lambda: client.status().pending == 21)
    worker.stop()
    installation.set_offsets(0, "sources", ("orders", "visits"))
    installation.start("sources")
    until(reward)
    status = client.status()
    assert (exported(client), status.pending, status.lost, len(installation.read("recommendations"))) == (
        before,
        21,
        [],
        20,
    )


@pytest.mark.slow
def test_a_query_source_takes_what_is_written_as_soon_as_up_is_ready():
    fields = """{ subject = "who", context.domain = "'shop'" }"""
    Path("gesa.toml").write_text(f'[[sources]]\ntopic = "visits"\nkind = "query"\nfields = {fields}\n')
    with running_stack(signal.SIGTERM) as env:
        servers = {"bootstrap.servers": env["GESA_KAFKA"], "log_level": 0}
        admin, producer = AdminClient(servers), Producer(servers)
        admin.create_topics([NewTopic("visits", 1)])["visits"].result()
        producer.produce("visits", '{"who": "ann"}')
        assert producer.flush(30) == 0
        with closing(Consumer(servers | {"group.id": "shop", "auto.offset.reset": "earliest"})) as consumer:
            consumer.subscribe(["gesa.recommendations"])
            until(lambda: (record := consumer.poll(0.1)) is not None and record.key() == b"ann")
