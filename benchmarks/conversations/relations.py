"""How the relation model does on what it was not trained on: whole subjects, and whole corpora."""

import json
import random
from pathlib import Path

import msgspec
import numpy as np
from sklearn.metrics import f1_score, precision_recall_fscore_support, roc_auc_score

from benchmarks.harness import print_table, progress
from gesa.conversations.relations import RelationModel, Weights
from gesa.meaning.embedder import Embedder
from gesa.settings import Settings
from training import dialogs, relations

_FOLDS = 3


def classify(weights, some, heard):
    """The label, relation and confidence of each labelled turn, by the cues and the model as the stitcher has them."""
    model = RelationModel(msgspec.convert(weights, Weights))
    return [(label, *model.classify(each, 0, None)[:2]) for _, label, each in relations.exchanges(some, heard)]


def of_new_tasks(found):
    labels, given, _ = map(np.array, zip(*found, strict=True))
    precision, recall, f1, _ = precision_recall_fscore_support(
        labels == "new_task", given == "new_task", average="binary"
    )
    return f"{f1:.3f} (precision {precision:.2f}, recall {recall:.2f})"


def measure():
    embedder, short = Embedder(Settings().embedding_model), dialogs.corrections(Path(__file__).parent)
    heard = relations.hear_all(embedder) | relations.hear(dialogs.tiage("dev") + short, embedder)
    print_table(["Left out of the training", "Measure", "Result"], judge(heard, short))
    again, shipped = relations.train_on_everything(heard, embedder.model), json.loads(relations.SHIPPED.read_text())
    gap = max(np.abs(np.subtract(again[head], shipped[head])).max() for head in ("new_task", "revision"))
    print(f"\nRetrained on everything, no weight differs from the shipped one by more than {gap:.3f}")


def judge(heard, short):
    others, settings, dice = relations.corpus(), list(dialogs.settings().values()), random.Random(1)
    tasks, nearest = relations.by_subject(heard)

    def trained(others=others, tasks=tasks, settings=settings):
        return relations.train(relations.with_tasks(others, tasks, nearest, settings), heard, "")

    subjects, flow = [], []
    for fold in range(_FOLDS):
        progress(f"fold {fold + 1} of {_FOLDS}")
        weights = trained(
            [each for each in others if each.source != "structflow" or each.fold % _FOLDS != fold],
            [task for task in tasks if task.subject % _FOLDS != fold],
        )
        subjects += classify(
            weights, dialogs.chained("", "", [t for t in tasks if t.subject % _FOLDS == fold], dice), heard
        )
        flow += classify(weights, [each for each in dialogs.structflow() if each.fold % _FOLDS == fold], heard)
    neighbouring = [each for own in settings for each in dialogs.chained("", "", own, dice, times=6)]
    everything = trained()
    labels, given, confidences = map(np.array, zip(*classify(everything, dialogs.tiage("dev"), heard), strict=True))
    auc = roc_auc_score(labels == "shift", np.where(given == "new_task", confidences, 1 - confidences))
    fresh = classify(everything, short, heard)
    found, imagined = (sum(each[:2] == (label, "revision") for each in fresh) for label in ("revision", "follow_up"))
    new_task = "F1 of `new_task`"
    return [
        ["a third of the task dialogs' subjects, in turn", new_task, of_new_tasks(subjects)],
        ["all the task dialogs", new_task, of_new_tasks(classify(trained(tasks=[]), dialogs.tasks(), heard))],
        [
            "all the model-labelled tasks on neighbouring subjects",
            new_task,
            of_new_tasks(classify(trained(settings=[]), neighbouring, heard)),
        ],
        [
            "a third of StructFlowBench, in turn",
            "macro-F1",
            f"{f1_score(*list(zip(*flow, strict=True))[:2], average='macro'):.3f}",
        ],
        ["TIAGE's dev set", "AUC", f"{auc:.3f}"],
        ["short corrections without a cue, model-labelled", "found", f"{found} of {len(short) // 2}"],
        ["short follow-ups to the same exchanges", "taken for corrections", f"{imagined} of {len(short) // 2}"],
    ]
