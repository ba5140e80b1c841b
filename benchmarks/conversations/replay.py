"""Whether replay finds a paraphrased goal, and what stitching and replay cost beside the embedding alone."""

import json
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import gesa
from benchmarks.conversations.relations import record_dialogs
from benchmarks.harness import print_table
from gesa.conversations.rows import GoalRow
from gesa.meaning.embedder import Embedder
from gesa.messages.times import DAY, now
from gesa.settings import Settings
from training import dialogs

GOALS = json.loads(Path(__file__).with_name("model_labelled_goals.json").read_text())
_STORED = 100_000


@contextmanager
def fresh_store():
    with tempfile.TemporaryDirectory(prefix="gesa-bench-") as folder, gesa.open(folder) as memory:
        yield memory


def _thousand_goals():
    openers = [text for each in dialogs.tasks() for _, text, label in each.turns if label == "new_task"]
    openers += [each.turns[0][1] for each in dialogs.tasks() + dialogs.structflow()]
    openers += [each.turns[2][1] for each in dialogs.structflow()]
    return list(dict.fromkeys([*GOALS["paraphrases"], *openers]))[:1000]


def measure_quality():
    goals = _thousand_goals()
    with fresh_store() as memory:
        for number, goal in enumerate(goals):
            memory.record_turn({"id": 1, "conversationId": number, "role": "user", "text": goal})
            memory.record_turn({"id": 2, "conversationId": number, "role": "assistant", "text": "Done."})
            memory.record_turn({"id": 3, "conversationId": number, "close": "finalize"})
        found, ranked = (
            [
                goal in [each.goal for each in memory.replay(paraphrase, limit=3, min_similarity=least).replays]
                for goal, paraphrase in GOALS["paraphrases"].items()
            ]
            for least in (None, 0)
        )
        silent = [not memory.replay(goal).replays for goal in GOALS["unrelated"]]
        apart = [not memory.replay(goal, scope="another").replays for goal in GOALS["paraphrases"]]
    cases = {"a paraphrase finds its episode in the top 3": found, "the same with `minSimilarity` 0": ranked}
    cases |= {"an unrelated goal finds none": silent, "a goal from another scope finds none": apart}
    print_table(
        [f"Among {len(goals):,} episodes", "Times"],
        [[name, f"{sum(own)} of {len(own)}"] for name, own in cases.items()],
    )


def measure_speed():
    embedder, some = Embedder(Settings().embedding_model), dialogs.tasks()
    real = embedder.embed(_thousand_goals())
    with fresh_store() as memory:
        memory.replay("Load the model.")
        bare = stitching = turns = 0
        for part in range(3):
            texts = [text for dialog in some[part::3] for _, text, _ in dialog.turns]
            turns += len(texts)
            bare += _seconds(embedder.embed, texts)
            stitching += _seconds(lambda part=part: (record_dialogs(memory, some[part::3], str(part)), memory.flush()))
    with fresh_store() as memory:
        _store_goals(memory, real, embedder.model)
        paraphrases = list(GOALS["paraphrases"].values())
        assert sum(bool(memory.replay(goal).replays) for goal in paraphrases) > len(paraphrases) / 2
        pairs = [(_seconds(embedder.embed, [goal]), _seconds(memory.replay, goal)) for goal in paraphrases * 3]
    embedding, replaying = (statistics.median(own) * 1000 for own in zip(*pairs, strict=True))
    print_table(
        ["", "Embedding alone", "gesa", "Ratio"],
        [
            ["turns a second", f"{turns / bare:.0f}", f"{turns / stitching:.0f}", f"{bare / stitching:.2f}"],
            [
                f"a replay among {_STORED:,} episodes, ms",
                f"{embedding:.1f}",
                f"{replaying:.1f}",
                f"{replaying / embedding:.1f}",
            ],
        ],
    )


def _store_goals(memory, real, model):
    """Each vector is a blend of two real goals' vectors, so that they cluster as real ones do."""
    dice = np.random.default_rng(0)
    vectors = real[dice.integers(len(real), size=_STORED)] + real[dice.integers(len(real), size=_STORED)] / 2
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float16)
    steps = json.dumps([{"turnId": str(n), "role": "assistant", "text": "A step. " * 12} for n in range(6)]).encode()
    rows = [
        GoalRow("", f"e{n}", 1, f"c{n}", f"s{n}", "conversation", now() - n * DAY // 300, "finalized", [])
        for n in range(_STORED)
    ]
    for row, vector in zip(rows, vectors, strict=True):
        row.goal, row.model, row.vector, row.outline = "A goal", model, vector.tobytes(), steps
    memory._queries._replayer._store.add_goals(rows)


def _seconds(function, *arguments):
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began
