"""Texts, vectors, catalogues and slots in files."""

from pathlib import Path

import pytest

from tests.support.commands import as_lines, call_gesa, json_lines


def imported(*flags, data="data", code=0):
    said = call_gesa("import", *flags, "--data", data, code=code)[1]
    return json_lines(call_gesa("export", "--data", data)[0]), said


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_columns_map_to_all_of_it_and_an_export_reads_back(suffix):
    Path("offers.csv").write_text(
        'Question;Embedding;Likes;Offer;Price;Place;Click\nHi, you;[0.5 -1e-3];"[""a"", ""b""]";x;9,5;2;yes\n'
    )
    fields = {"context.text": "question", "context.vector": "embedding", "context.features.likes": "likes"}
    fields |= {
        "action.type": "offer",
        "action.features.price": "price",
        "action.slot": "place",
        "outcome.success": "click",
    }
    [episode], _ = imported(
        "offers.csv", "--domain=d", *(f"--map={field}={column}" for field, column in fields.items())
    )
    context, action = episode["context"], episode["action"]
    assert (context["text"], context["vector"], context["features"]) == (
        "Hi, you",
        [0.5, -0.001],
        {"likes": ["a", "b"]},
    )
    assert (action["features"], action["slot"]) == ({"price": 9.5}, 2)
    call_gesa("export", "--output", f"all.{suffix}", "--data", "data")
    assert imported(f"all.{suffix}", data="copy")[0] == [episode]


@pytest.mark.parametrize("flags", [["--format=dsjson"], []])
def test_personalizers_and_vowpal_wabbits_logs(flags):
    drinks = [{"_tag": name, "i": {"constant": 1, "id": name}, "j": [{"size": len(name)}]} for name in ("tea", "juice")]
    ranked = {"_label_cost": -0.5, "_label_probability": 0.2, "_label_Action": 2, "_labelIndex": 1, "a": [2, 1]}
    ranked |= {"Timestamp": "2026-02-04T16:31:29.2460000Z", "EventId": "e", "p": [0.2, 0.8]}
    ranked["c"] = {"FromUrl": [{"weather": "cold"}, {"user": {"age": 30}}], "_multi": drinks}
    slots = {
        "Timestamp": "2026-02-05T00:00:00Z",
        "c": {"User": {"id": "u"}, "_multi": [{"A": {"n": 1}}, {"A": {"n": 2}}]},
    }
    slots["_outcomes"] = [
        {"_id": "s1", "_label_cost": 0, "_a": [1, 0], "_p": [0.9, 0.1]},
        {"_id": "s2", "_label_cost": -1, "_a": [0], "_p": [1]},
    ]
    late, inactive = {"RewardValue": 1, "EventId": "old"}, ranked | {"EventId": "inactive", "_skipLearn": True}
    Path("log.json").write_bytes(as_lines(ranked, late, inactive, slots, ranked | {"_labelIndex": 7}))
    (first, *others), said = imported("log.json", *flags, code=1)
    assert "2 lines of late rewards" in said and "line 5" in said
    assert (first["id"], first["timestamp"], first["outcome"]["reward"]) == ("e", "2026-02-04T16:31:29.246000Z", 0.5)
    assert (first["context"]["domain"], first["context"]["features"]) == (
        "personalizer",
        {"weather": "cold", "user": {"age": 30}},
    )
    assert first["action"] == {
        "type": "juice",
        "features": {"size": 5},
        "probability": 0.2,
        "candidates": ["juice", "tea"],
        "source": "automatic",
    }
    assert [
        (each["id"], each["action"]["slot"], each["action"]["features"], each["outcome"]["reward"]) for each in others
    ] == [
        ("s1", 0, {"A": {"n": 2}}, 0),
        ("s2", 1, {"A": {"n": 1}}, 1),
    ]
