"""Cross-validation by dialog: each fold is stitched by one model that was trained on the other folds of every set."""

import json
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from sklearn.metrics import f1_score, roc_auc_score

import gesa
from benchmarks.harness import print_table, progress
from gesa.meaning.embedder import Embedder
from gesa.settings import Settings
from training import dialogs, relations


def record_dialogs(memory, some, scope=""):
    for number, dialog in enumerate(some):
        for at, (role, text, _) in enumerate(dialog.turns):
            where = {"id": at, "conversationId": number, "scope": scope, "timestamp": at}
            memory.record_turn(where | {"role": role, "text": text})


def classify(some, **settings):
    """By source: the label, relation and confidence of each labelled turn."""
    found = defaultdict(list)
    with tempfile.TemporaryDirectory(prefix="gesa-bench-") as folder, gesa.open(folder, **settings) as memory:
        record_dialogs(memory, some)
        for event in memory.lifecycle():
            dialog = some[int(event.conversation_id)]
            if event.relation and (label := dialog.turns[int(event.turn_id)][2]):
                found[dialog.source].append((label, event.relation, event.confidence))
    return found


def scores(found):
    labels, relations, _ = zip(*found["structflow"], strict=True)
    macro = f1_score(labels, relations, average="macro")
    labels, relations, _ = map(np.array, zip(*found["tasks"], strict=True))
    new_task = f1_score(labels == "new_task", relations == "new_task")
    labels, relations, confidences = map(np.array, zip(*found["tiage"], strict=True))
    auc = roc_auc_score(labels == "shift", np.where(relations == "new_task", confidences, 1 - confidences))
    return [f"{score:.3f}" for score in (macro, new_task, auc)]


def measure():
    embedder, corpus = Embedder(Settings().embedding_model), relations.corpus()
    judged = dialogs.structflow() + dialogs.tasks() + dialogs.tiage("dev")
    heard, found = relations.hear(corpus, embedder), defaultdict(list)
    with tempfile.TemporaryDirectory(prefix="gesa-bench-") as folder:
        for fold in range(dialogs.FOLDS):
            progress(f"fold {fold + 1} of {dialogs.FOLDS}")
            weights = Path(folder) / "weights.json"
            weights.write_text(
                json.dumps(relations.train([d for d in corpus if d.fold != fold], heard, embedder.model))
            )
            for source, own in classify([d for d in judged if d.fold == fold], relation_weights=str(weights)).items():
                found[source] += own
        without = classify(judged, embedding_model=str(Path(folder) / "absent"))
    print_table(
        ["Classifier", "StructFlowBench, macro-F1", "Task dialogs, F1 of `new_task`", "TIAGE dev, AUC"],
        [["cues and the model", *scores(found)], ["cues and word overlap", *scores(without)]],
    )
    again, shipped = relations.train(corpus, heard, embedder.model), json.loads(relations.SHIPPED.read_text())
    gap = max(np.abs(np.subtract(again[head], shipped[head])).max() for head in ("new_task", "revision"))
    print(f"\nRetrained on everything, no weight differs from the shipped one by more than {gap:.3f}")
