"""Publishes an action, asks for advice, and publishes the outcome, with a stock Kafka client alone.

GESA_KAFKA=host:port python examples/producer.py
"""

import json
import os
import uuid

from confluent_kafka import Producer

prefix = os.environ.get("GESA_PREFIX", "gesa")
options = {
    "bootstrap.servers": os.environ["GESA_KAFKA"],
    "partitioner": "murmur2_random",  # Java's, which saves gesa a hop; any other works too
    "enable.idempotence": True,
    "max.in.flight": 1,  # with more, an event can be reported as delivered though a restarting broker refused it
}
producer = Producer(options)
failures = []


def publish(topic, key, message):
    producer.produce(f"{prefix}.{topic}", json.dumps(message), key, on_delivery=lambda error, _: failures.append(error))


episode = str(uuid.uuid4())
context = {"domain": "on-call", "dimension": "memory-leak", "features": {"replicas": 3}}
publish("actions", episode, {"id": episode, "context": context, "action": {"type": "restart"}})
publish("outcomes", episode, {"episodeId": episode, "success": True})  # this could come months later
publish("queries", "on-call", {"kind": "recommend", "context": context, "candidates": ["restart", "roll-back"]})
if producer.flush(30) or any(failures):
    raise SystemExit(f"Kafka did not take every event: {failures}")
print(episode)
