import base64
import json
import random

import pytest

from gesa.decoding.decode import EventDecoder, read_action
from gesa.decoding.limits import Limits
from gesa.errors import Refused
from gesa.join.content import first_difference
from gesa.join.episodes import make_episode

CLEAN = {
    "id": "17",
    "timestamp": "2026-03-03T09:00:00Z",
    "context": {"domain": "work", "driftScore": 42, "features": {"team_size": "7", "on": True}},
    "action": {"type": "cut", "parameters": {"snake_case": "1", "big": 10**30}},
    "baseWeight": 0.5,
}


def dump(value):
    return json.dumps(value).encode()


def decode(record, kind="action"):
    return [event for _, event in EventDecoder(Limits()).decode(kind, record)]


FORMS = {
    "snake case": dump(CLEAN).replace(b"driftScore", b"drift_score").replace(b"baseWeight", b"base_weight"),
    "numbers as strings": dump(CLEAN | {"baseWeight": "0.5", "revision": "1"}),
    "integer id": dump(CLEAN | {"id": 17}),
    "epoch seconds": dump(CLEAN | {"timestamp": 1772528400}),
    "epoch milliseconds": dump(CLEAN | {"timestamp": "1772528400000"}),
    "space and no zone": dump(CLEAN | {"timestamp": "2026-03-03 09:00:00"}),
    "offset": dump(CLEAN | {"timestamp": "2026-03-03T10:00:00+01:00"}),
    "nulls": dump(CLEAN | {"scope": None, "tags": None, "revision": None, "other": None}),
    "float revision": dump(CLEAN | {"revision": 1.0}),
    "domain case": dump(CLEAN).replace(b'"work"', b'" Work "'),
    "byte-order mark": b"\xef\xbb\xbf" + dump(CLEAN),
    "indented": json.dumps(CLEAN, indent=2, sort_keys=True).encode(),
    "array": dump([CLEAN]),
    "cloudevents": dump({"specversion": "1.0", "id": "other", "type": "x", "data": CLEAN}),
    "cloudevents base64": dump({"specversion": "1.0", "data_base64": base64.b64encode(dump(CLEAN)).decode()}),
    "connect": dump({"schema": {"type": "struct"}, "payload": CLEAN}),
    "connect string": dump({"schema": {"type": "string"}, "payload": json.dumps(CLEAN)}),
    "schema registry": b"\0\0\0\0\x0a" + dump(CLEAN),
}


@pytest.mark.parametrize("form", FORMS)
def test_an_ordinary_form_gives_the_clean_result(form):
    [clean] = decode(dump(CLEAN))
    [(body, event)] = EventDecoder(Limits()).decode("action", FORMS[form])
    assert first_difference(clean, event) is None
    episode = make_episode(read_action(body), 0, None, 0).to_dict()
    assert episode == make_episode(clean, 0, None, 0).to_dict()
    assert episode["action"]["parameters"] == CLEAN["action"]["parameters"]
    assert episode["context"]["features"] == CLEAN["context"]["features"]


@pytest.mark.parametrize("record", [b"%b\r\n{oops\n\n%b\n", b"{oops\n%b\n%b", b"[%b, 5, %b]"])
def test_a_bad_event_does_not_take_the_others_in_its_record(record):
    events = decode(record % (dump(CLEAN), dump(CLEAN | {"id": "18"})))
    assert [event.id for event in events if not isinstance(event, Refused)] == ["17", "18"]
    assert [event.reason for event in events if isinstance(event, Refused)] == ["malformed"]


def test_unknown_fields_are_kept_under_extra():
    [event] = decode(dump(CLEAN | {"trace_id": [1], "extra": {"a": 2}, "action": {"type": "cut", "by": "me"}}))
    assert (event.extra, event.action.extra) == ({"trace_id": [1], "a": 2}, {"by": "me"})


def test_outcome_strings_are_converted_but_metric_names_are_not():
    [event] = decode(dump({"episode_id": 5, "success": "False", "metrics": {"cost_usd": "1.5"}}), "outcome")
    assert (event.episode_id, event.success, event.metrics) == ("5", False, {"cost_usd": 1.5})


def nested(depth):
    return json.loads('{"a":' * depth + "1" + "}" * depth)


@pytest.mark.parametrize(
    ("record", "reason", "words"),
    [
        (b"", "malformed", "JSON"),
        (b"\xff\xfe", "malformed", "UTF-8"),
        (dump(CLEAN).replace(b"work", b"w\xffrk"), "malformed", "UTF-8"),
        (b'"text"', "malformed", "object"),
        (json.dumps(CLEAN, indent=1).encode()[:-9], "malformed", "JSON"),
        (dump(CLEAN | {"id": None}), "invalid", "id is missing"),
        (dump(CLEAN | {"id": " "}), "invalid", "not blank"),
        (dump(CLEAN | {"context": {}}), "invalid", "context.domain is missing"),
        (dump(CLEAN | {"baseWeight": 0}), "invalid", "baseWeight is 0; expected a finite number, above 0, at most 1"),
        (dump(CLEAN | {"revision": 0}), "invalid", "revision is 0"),
        (dump(CLEAN | {"revision": 2**63}), "invalid", "revision is 9223372036854775808"),
        (dump(CLEAN | {"revision": 1.5}), "invalid", "whole number"),
        (dump(CLEAN | {"temperature": "NaN"}), "invalid", 'temperature is "NaN"'),
        (dump(CLEAN | {"temperature": True}), "invalid", "temperature is true"),
        (dump(CLEAN | {"temperature": 10**400}), "invalid", "temperature"),
        (dump(CLEAN | {"timestamp": "yesterday"}), "invalid", 'timestamp is "yesterday"; expected an RFC 3339'),
        (dump(CLEAN | {"timestamp": "0001-01-01T00:00:00+05:00"}), "invalid", "timestamp"),
        (dump(CLEAN | {"action": {"type": "a", "source": "x"}}), "invalid", "one of automatic, gesa_recommended"),
        (dump(CLEAN | {"base_weight": 1}), "invalid", "one value"),
        (dump(CLEAN | {"outcome": {"notes": "x"}}), "invalid", "outcome.success and outcome.reward"),
        (dump(CLEAN | {"outcome": {"episodeId": "9", "success": True}}), "invalid", "outcome.episodeId"),
        (dump(CLEAN | {"context": {"domain": "d", "features": {"f": [1]}}}), "invalid", "context.features.f is [1]"),
        (dump(CLEAN | {"sessionId": "x" * 262_144}), "too_large", "bytes"),
        (dump(CLEAN | {"id": "é" * 129}), "too_large", "id has 258 bytes"),
        (dump(CLEAN | {"tags": ["t"] * 65}), "too_large", "tags has 65"),
        (dump(CLEAN | {"context": {"domain": "d", "features": dict.fromkeys(range(257), 1)}}), "too_large", "257"),
        (dump(CLEAN | {"extra": nested(32)}), "too_large", "33 levels"),
        (
            b'{"action":{"type":"t","parameters":%s},' % dump(nested(31)) + dump(CLEAN)[1:],
            "too_large",
            "33 levels",
        ),
        (b"[" * 100_000, "too_large", "nesting"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_refusal_names_its_cause(record, reason, words):
    [refusal] = decode(record)
    assert refusal.reason == reason
    assert words in str(refusal)


def test_events_at_the_limits_are_taken():
    edge = CLEAN | {"id": "x" * 256, "tags": ["{["] * 64, "extra": nested(31), "revision": str(2**63 - 1)}
    assert decode(dump(edge))[0].revision == 2**63 - 1


@pytest.mark.parametrize(
    ("stored", "new", "same"), [(1, 1.0, True), (1, True, False), ([0], [False], False), (1, "1", False)]
)
def test_content_is_compared_as_json(stored, new, same):
    one, other = (decode(dump(CLEAN | {"action": {"type": "a", "parameters": {"p": p}}}))[0] for p in (stored, new))
    assert (first_difference(one, other) is None) == same


def test_content_is_compared_before_defaults():
    one, other = decode(dump([CLEAN, CLEAN | {"sessionId": "17"}]))
    assert first_difference(one, other) == 'sessionId is "17"; expected absent'


def test_whatever_is_accepted_can_be_read_back_and_joined():
    dice, accepted = random.Random(1), 0
    values = [
        None,
        True,
        0,
        -1,
        1e308,
        -1e308,
        10**40,
        "",
        "x",
        "1e999",
        "9999-12-31T23:59:59-01:00",
        [],
        {},
        [[]],
        "\0",
    ]
    names = ["id", "timestamp", "driftBefore", "deadline", "tags", "extra", "outcome", "context", "scope", "revision"]
    for _ in range(4000):
        record = bytearray(dump(CLEAN | {name: dice.choice(values) for name in dice.sample(names, 2)}))
        if dice.random() < 0.3:
            record[dice.randrange(len(record))] = dice.randrange(256)
        for body, event in EventDecoder(Limits()).decode("action", bytes(record)):
            if not isinstance(event, Refused):
                accepted += 1
                assert make_episode(read_action(body), 0, None, 0) == make_episode(event, 0, None, 0)
    assert accepted > 100


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("subject", {"subject": {"id": 1}}),
        ("holdout", {"holdout": "maybe"}),
        ("context.text", {"context": {"domain": "work", "text": ["a"]}}),
        ("context.vector", {"context": {"domain": "work", "vector": "north"}}),
        ("action.slot", {"action": {"type": "cut", "slot": "top"}}),
        ("action.candidates", {"action": {"type": "cut", "candidates": 3}}),
        ("action.features", {"action": {"type": "cut", "features": "new"}}),
        ("outcome.part", {"outcome": {"success": True, "part": ["wheel"]}}),
    ],
)
def test_a_field_of_the_wrong_shape_is_refused_by_name(name, fields):
    [refusal] = decode(dump(CLEAN | fields))
    assert isinstance(refusal, Refused) and str(refusal).startswith(f"{name} is")
