"""Records as confluent-kafka's own serialisers write them."""

import json

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext


def record_schema(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": each, "type": type} for each, type in fields.items()]}


def client_of(registry):
    return SchemaRegistryClient({"url": registry.url})


def avro(registry, schema, value, references=(), side=MessageField.VALUE, headers=None, **options):
    serialise = AvroSerializer(client_of(registry), Schema(json.dumps(schema), "AVRO", list(references)), conf=options)
    return serialise(value, SerializationContext("orders", side, headers))
