"""What a source costs for each JSON record that it maps."""

import json
from functools import partial

from confluent_kafka.admin import NewTopic

from benchmarks.drains import drain
from benchmarks.harness import installation_on
from benchmarks.join import compare
from benchmarks.workload import make_producer

_SOURCE = """
[[sources]]
topic = "{topic}"
kind = "outcome"
where = "status == 'paid'"
[sources.fields]
id = "order_id"
domain = "'offers'"
subject = "customer.id"
reward = "total"
observedAt = "_timestamp"
"""


def measure(stack, options):
    compare("A source", {"gesa": partial(_drain, stack)}, [], lambda seed: options.episodes, options)


def _drain(stack, records):
    with installation_on(stack) as installation:
        topic = installation.topic("orders")
        installation.admin.create_topics([NewTopic(topic, 8)])[topic].result()
        installation.configure(_SOURCE.format(topic=topic))
        worker = installation.start("sources", env={"GESA_SESSION_TIMEOUT": "60"})

        def send():
            producer = make_producer(installation)
            for number in range(records):
                order = {"order_id": number, "status": "paid", "total": number / 7, "currency": "EUR"}
                order |= {
                    "customer": {"id": f"c-{number // 3}", "country": "NL"},
                    "lines": [{"sku": "A-1", "count": 2}] * 3,
                }
                producer.produce(topic, json.dumps(order), str(number))
            assert producer.flush(300) == 0
            return records

        cost = drain(
            stack, installation, [worker], send, installation.consumer(f"{installation.prefix}.sources"), ["orders"]
        )
        assert sum(installation.ends("outcomes").values()) == records
        return [cost]
