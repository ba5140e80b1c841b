import base64
import json
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, header_schema_id_serializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2

import gesa
from gesa.decoding.records import LocalRecord
from gesa.settings import load_settings
from gesa.sources.checking import check_sources, make_translator
from tests.support.serialisers import avro, client_of, record_schema

NOON = datetime(2026, 3, 3, 12, tzinfo=UTC)
ORDER = {"id": "order_id", "domain": "'offers'", "subject": "customer.id", "reward": "total"}
EXPECTED = {"id": "17", "domain": "offers", "subject": "9", "reward": 42.5}
PLAIN = {"order_id": 17, "customer": {"id": 9}, "total": 42.5}


def settings_with(fields=ORDER, url=None, **source):
    source = {"topic": "orders", "kind": "outcome", "fields": fields} | source
    return load_settings({}, sources=[source], schema_registry_url=url)


def translated(settings, value, offset=0, **record):
    value = value if isinstance(value, bytes | None) else json.dumps(value).encode()
    translator, record = make_translator(settings), LocalRecord(offset, round(NOON.timestamp() * 1000), value, **record)
    results = translator.translate(translator.mappings["orders"], 0, record)
    return [str(each.refusal) if each.refusal else json.loads(each.json) for _, each in results]


def test_json_is_filtered_and_mapped_with_its_key_headers_and_time():
    fields = ORDER | {"observedAt": "_timestamp", "scope": "_headers.tenant", "notes": "_key", "revision": 2}
    settings = settings_with(fields | {"metrics": {"cost": "multiply(total, `-2`)"}}, where="total > `0`")
    more = {
        "observedAt": "2026-03-03T12:00:00Z",
        "scope": "acme",
        "notes": "k",
        "revision": 2,
        "metrics": {"cost": -85},
    }
    for framing in b"", b"\0\0\0\0\7", b"\xef\xbb\xbf":
        value = framing + json.dumps(PLAIN).encode()
        assert translated(settings, value, key=b"k", headers=[("tenant", b"acme")]) == [EXPECTED | more]
    assert translated(settings, PLAIN, key=b'"k"', headers=[("tenant", b"acme")]) == [EXPECTED | more]
    assert translated(settings, PLAIN | {"total": 0}) == translated(settings, None) == []


def test_each_item_is_an_event_and_one_without_an_id_gets_the_same_whenever_it_is_read():
    settings = settings_with(
        {"domain": "'offers'", "subject": "customer.id", "reward": "price"}, each="lines", where="price"
    )
    record = PLAIN | {"lines": [{"price": 0}, {}, {"price": 0}]}
    first, again, other = (translated(settings, record, offset) for offset in (5, 5, 6))
    assert (first, len({each["id"] for each in first + other})) == (again, 4)
    assert translated(settings, PLAIN | {"lines": None}) == []
    assert translated(settings, PLAIN) == ["sources[0].each gives null; expected a list"]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (b"\0\0\0\0\1\x22", "is its format avro"),
        (b"[" * 1000, "nesting"),
        (b"7", "expected an object"),
        (PLAIN | {"customer": None}, "subject is missing"),
        (PLAIN | {"total": float("nan")}, "finite"),
    ],
)
def test_a_record_that_cannot_be_mapped_says_why(value, cause):
    assert [cause in each for each in translated(settings_with(), value)] == [True]


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ({"where": "status = 'paid'"}, r"sources\[0\].where"),
        ({"fields": ORDER | {"reward": "sum(a, b)"}}, r"fields.reward .* takes 1"),
        ({"fields": ORDER | {"reward": "total(a)"}}, "no function total"),
        ({"fields": ORDER | {"observed": "at"}}, "expected observedAt"),
        ({"fields": {"reward": "total", "subject": "a"}}, "episodeId or domain and subject"),
        ({"format": "avro"}, "schema_registry_url"),
        ({"kind": "order"}, "expected action or outcome"),
        ({"topic": "gesa.outcomes"}, "one of your own"),
    ],
)
def test_a_wrong_source_is_refused_by_name(source, named):
    with pytest.raises(gesa.SettingsError, match=named):
        check_sources(settings_with(**source))


def test_debeziums_envelope_is_opened_and_a_deletion_counts_only_if_it_is_asked_for():
    total = {"field": "total", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
    schema = {"fields": [{"field": side, "fields": [total]} for side in ("before", "after")]}
    row = PLAIN | {"total": base64.b64encode((4250).to_bytes(2)).decode()}
    created, deleted = (
        {"schema": schema, "payload": {"before": None, "after": None, "source": {"lsn": 7}} | change}
        for change in ({"op": "c", "after": row}, {"op": "d", "before": row})
    )
    for fields in ORDER, ORDER | {"reward": "after.total"}:
        assert translated(settings_with(fields), [created, deleted]) == [EXPECTED]
    undoing = settings_with(ORDER | {"reward": 0, "revision": "source.lsn"}, where="op == 'd'")
    assert translated(undoing, [created, deleted]) == [EXPECTED | {"reward": 0, "revision": 7}]


def test_avro_with_references_logical_types_a_key_and_a_schema_that_evolves(registry, has_guids=True):
    customer = record_schema("shop.Customer", id="long")
    client_of(registry).register_schema("customer", Schema(json.dumps(customer), "AVRO"))
    types = {"order_id": "int", "customer": "shop.Customer"}
    types["total"] = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    later = {"at": ["null", {"type": "long", "logicalType": "timestamp-micros"}]}
    later |= {"day": {"type": "int", "logicalType": "date"}, "token": {"type": "string", "logicalType": "uuid"}}
    fields = ORDER | {"observedAt": "at", "extra.day": "day", "extra.token": "token", "scope": "_key.tenant || ''"}
    settings, value = settings_with(fields, registry.url, format="avro"), PLAIN | {"total": Decimal("42.50")}
    references, headers = [SchemaReference("shop.Customer", "customer", 1)], []

    old = avro(registry, record_schema("Order", **types), value, references)
    value |= {"at": NOON, "day": date(2026, 3, 3), "token": uuid.UUID(int=1)}
    in_header = {"schema.id.serializer": header_schema_id_serializer} if has_guids else {}
    new = avro(registry, record_schema("Order", **types | later), value, references, headers=headers, **in_header)
    key = avro(registry, record_schema("Key", tenant="string"), {"tenant": "acme"}, side=MessageField.KEY)

    assert translated(settings, old, key=b"text") == [EXPECTED | {"scope": ""}]
    more = {
        "observedAt": NOON.isoformat(),
        "scope": "acme",
        "extra": {"day": "2026-03-03", "token": str(uuid.UUID(int=1))},
    }
    assert translated(settings, new, key=key, headers=headers) == [EXPECTED | more]
    for broken, cause in (
        (old[:-1], "expected avro"),
        (b"\0\0\0\1\0", "lacks /schemas/ids/256"),
        (b"{}", "registry's id"),
    ):
        assert [cause in each for each in translated(settings, broken)] == [True]


CUSTOMER_PROTO = """name: "customer.proto" package: "shop" syntax: "proto3"
    message_type { name: "Customer" field { name: "id" number: 1 type: TYPE_INT64 } }"""
ORDER_PROTO = """name: "order.proto" package: "shop" syntax: "proto3"
    dependency: ["customer.proto", "google/protobuf/timestamp.proto"]
    enum_type { name: "Status" value { name: "PAID" number: 0 } }
    message_type { name: "Other" }
    message_type { name: "Events" nested_type { name: "Order"
        field { name: "order_id" number: 1 type: TYPE_INT64 }
        field { name: "customer" number: 2 type: TYPE_MESSAGE type_name: ".shop.Customer" }
        field { name: "total" number: 3 type: TYPE_FLOAT }
        field { name: "status" number: 4 type: TYPE_ENUM type_name: ".shop.Status" }
        field { name: "at" number: 5 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
        field { name: "notes" number: 6 type: TYPE_STRING label: LABEL_REPEATED } } }"""


def test_protobuf_with_references_a_nested_message_and_values_at_their_defaults(registry):
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    for text in CUSTOMER_PROTO, ORDER_PROTO:
        pool.Add(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()))
    kind = message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Events.Order"))
    serialise = ProtobufSerializer(kind, client_of(registry), {"use.deprecated.format": False})
    message = kind(**PLAIN | {"total": 0.1}, at={"seconds": round(NOON.timestamp())}, notes=["gift"])
    value = serialise(message, SerializationContext("orders", MessageField.VALUE))

    fields, where = ORDER | {"observedAt": "at", "notes": "notes[0]"}, "status == 'PAID' && order_id > `5`"
    more = {"reward": 0.1, "observedAt": "2026-03-03T12:00:00Z", "notes": "gift"}
    assert translated(settings_with(fields, registry.url, format="protobuf", where=where), value) == [EXPECTED | more]
    assert "it is for protobuf" in translated(settings_with(fields, registry.url, format="avro"), value)[0]


def test_a_registry_that_is_down_or_wants_a_password_is_waited_for(registry):
    schema = record_schema("Order", order_id="int", customer=record_schema("C", id="int"), total="double")
    value, registry.password = avro(registry, schema, PLAIN), "ann:p@ss"
    right = settings_with(url=registry.url.replace("//", "//ann:p%40ss@"), format="avro")
    assert translated(right, value) == [EXPECTED]
    with pytest.raises(gesa.Unavailable, match="GESA_SCHEMA_REGISTRY_PASSWORD"):
        translated(settings_with(url=registry.url, format="avro"), value)
    registry.is_down = True
    with pytest.raises(gesa.Unavailable, match="503"):
        translated(right, value)
