"""The quick ways to read and write a query give what the thorough ones do."""

import json
import random
from datetime import timedelta
from decimal import Decimal

import numpy as np
import pytest

from gesa.client.requests import to_json
from gesa.decoding.decode import read_plain_query, read_query
from gesa.decoding.envelopes import parse
from gesa.decoding.limits import Limits, check_nesting
from gesa.decoding.values import as_json_values
from gesa.errors import Refused
from gesa.messages.base import encode

LIMITS = Limits(nesting=6, candidates=3, features=2, id_bytes=5, slots=2)
FEATURES = [{"x": 1}, {"x": 1.0}, {"x": True}, {"x": None}, {"x": ["a"]}, {"x": {"y": [1]}}, {"x": 1, "y": 2, "z": 3}]
ACTIONS = ["a", "b", " ", 7, {"type": "a"}, {"type": "c", "model": "own"}, {"type": "d", "own": 1}]
ACTIONS += [{"type": "e", "features": each} for each in FEATURES] + [{"type": "f", "tune": {"p": {"min": 1, "max": 0}}}]
ACTIONS += [{"type": "g", "parameters": {"p": [[[[1]]]]}}]
FIELDS = {
    "kind": ["get", None],
    "id": ["q", " ", "too long", 7],
    "scope": ["s", None],
    "subject": ["ann", 7],
    "default": ACTIONS,
    "count": [0, 1, 2, 3, "1"],
    "within": [1, 0, "2ms", "soon"],
    "asOf": ["2026-03-03T09:00:00+02:00"],
    "expiresAt": ["2026-03-03T09:00:00Z", "2026-03-03T09:00:00+02:00"],
    "dryRun": [True, "yes"],
    "record": [True],
    "alternatives": [1, -1],
    "episode_id": ["e"],
}


def test_a_query_that_is_read_in_one_pass_is_what_the_lenient_forms_read():
    dice, taken = random.Random(0), 0
    for _ in range(4000):
        query = {"kind": "recommend", "context": {"domain": dice.choice("dddD "), "features": dice.choice(FEATURES)}}
        query |= {"candidates": dice.choices(ACTIONS, k=dice.randrange(5))} if dice.random() < 0.6 else {}
        query |= {name: dice.choice(values) for name, values in FIELDS.items() if dice.random() < 0.08}
        if plain := read_plain_query(record := json.dumps(query).encode(), LIMITS):
            lenient, taken = read_query(parse(record, LIMITS.nesting), LIMITS), taken + 1
            assert (plain, plain.excludes_everything) == (lenient, lenient.excludes_everything)
            assert encode((plain.context, plain.candidates)) == encode((lenient.context, lenient.candidates))
    assert taken > 400


def test_nesting_is_measured_past_whatever_strings_hold():
    dice = random.Random(0)
    for _ in range(500):
        value, depth = [], dice.randint(1, 8)
        for _ in range(depth - 1):
            texts = ["".join(dice.choices('"\\[]{}a', k=dice.randrange(4))) for _ in range(2)]
            value = dice.choice([[texts[0], value, texts[1]], {texts[0]: value}])
        check_nesting(encode(value), depth)
        with pytest.raises(Refused, match=f"has {depth} levels"):
            check_nesting(encode(value), depth - 1)


@pytest.mark.parametrize("name", ["features", "reward", "other"])
@pytest.mark.parametrize(
    "value", [1.5, float("nan"), float("inf"), None, Decimal(2), timedelta(1), np.float32(0.1), b"a"]
)
def test_what_json_lacks_is_converted_at_any_depth(name, value):
    message = {"candidates": ["a", {name: {"x": value}}]}
    assert to_json(message) == encode(as_json_values(message))
