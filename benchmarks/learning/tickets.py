"""Whether `confidence` predicts success on real tickets: trained on the past, and judged on the next month."""

import gzip
import json
from datetime import datetime
from itertools import product

import numpy as np

from benchmarks.harness import print_table
from benchmarks.learning.common import empty_memory
from tests.support.public_data import PUBLIC_DATA

_MONTHS = [("2016-04", "2016-05"), ("2016-05", "2016-06")]
_LEAVES = 4, 8, 31
_ROUNDS = 50, 100, 300


def measure(_):
    actions, outcomes = (_read(name) for name in ("actions", "outcomes"))
    outcomes = {each["episodeId"]: each for each in outcomes}
    rows = []
    for (month, following), hindsight in product(_MONTHS, (False, True)):
        past = [each for each in actions if each["timestamp"] < month]
        known = [each for each in past if each["id"] in outcomes]
        known = [each for each in known if hindsight or outcomes[each["id"]]["observedAt"] < month]
        judged = [each for each in actions if month <= each["timestamp"] < following and each["id"] in outcomes]
        learned, truth = (np.array([outcomes[each["id"]]["success"] for each in some]) for some in (known, judged))
        now = None if hindsight else f"{month}-01T00:00:00Z"
        ours = _log_loss(_confidences(past, [outcomes[each["id"]] for each in known], judged, now), truth)
        trees = min(_log_loss(each, truth) for timed in (0, 1) for each in _boosted(known, learned, judged, timed))
        losses = ours, trees, _log_loss(np.full(len(truth), learned.mean()), truth)
        label = f"{month}, given {'all outcomes of the past' if hindsight else 'the outcomes known by then'}"
        rows.append([label, f"{len(judged):,}", *(f"{each:.3f}" for each in losses), f"{ours / trees - 1:+.1%}"])
    print_table(["Log loss", "Tickets", "gesa", "LightGBM, at its best", "The past rate", "Against LightGBM"], rows)


def _confidences(actions, outcomes, judged, now):
    with empty_memory() as memory:
        for each in actions:
            memory.record_action(each)
        for each in outcomes:
            memory.record_outcome(each)
        replies = [memory.recommend(each["context"], [each["action"]["type"]], as_of=now) for each in judged]
    usual = np.mean([each["success"] for each in outcomes])  # for an action of which it claims nothing
    return np.array([each.confidence / 100 if each.episodic_support else usual for each in replies])


def _boosted(known, successes, judged, timed):
    """Its predictions under each of several settings. It may be given the time, as the rate of success drifts."""
    import lightgbm
    from sklearn.feature_extraction import DictVectorizer

    rows = [
        each["context"].get("features", {})
        | {"time": datetime.fromisoformat(each["timestamp"]).timestamp() * timed}
        | {"priority": each["context"].get("dimension", ""), "type": each["action"]["type"]}
        for each in known + judged
    ]
    matrix = DictVectorizer().fit_transform(rows)
    for leaves in _LEAVES:
        settings = {"objective": "binary", "num_leaves": leaves, "num_threads": 1, "verbose": -1}
        model = lightgbm.train(settings, lightgbm.Dataset(matrix[: len(known)], successes * 1.0), max(_ROUNDS))
        yield from (model.predict(matrix[len(known) :], num_iteration=rounds) for rounds in _ROUNDS)


def _log_loss(chances, truth):
    return float(-np.log(np.where(truth, chances, 1 - chances).clip(1e-4)).mean())


def _read(name):
    with gzip.open(PUBLIC_DATA / "incidents" / f"{name}.jsonl.gz") as file:
        return list(map(json.loads, file))
