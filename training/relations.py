"""Trains the relation model, and writes the weights that gesa ships: python -m training.relations"""

import json
import random
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from gesa.conversations.evidence import EARLIER_TURNS, EmbeddedTurn, Exchange, features_of
from gesa.meaning.embedder import Embedder
from gesa.settings import Settings
from training import dialogs

SHIPPED = Path(__file__).parents[1] / "workers" / "gesa" / "conversations" / "relation_weights.json"

# The weight of one example, for the new-task head and for the revision head.
WEIGHTS = {"structflow": (3, 3), "model-labelled": (12, 8), "tasks": (1, 0.05), "tiage": (1, 0.3), "joined": (0.5, 0)}
SHIFT_IS_NEW = 0.7  # a drift to a related subject is finer than a new task
EMBEDDING_SCALE = (0.25, 0.35)  # holds the embeddings' weights closer to 0 than the other features'
C = (10, 3)


def corpus():
    return dialogs.structflow() + dialogs.tasks() + dialogs.tiage("train") + dialogs.model_labelled()


def hear(some, embedder):
    texts = sorted({text for dialog in some for _, text, _ in dialog.turns})
    return {text: EmbeddedTurn(text, vector) for text, vector in zip(texts, embedder.embed(texts), strict=True)}


def examples(some, heard):
    for dialog in some:
        earlier, reply = [], None
        for role, text, label in dialog.turns:
            if role == "assistant":
                reply = heard[text]
                continue
            if label:
                yield dialog.source, label, features_of(Exchange(heard[text], reply, earlier))
            earlier, reply = [heard[text], *earlier][:EARLIER_TURNS], None


def joined(some):
    """Long requests seldom change the subject in the data, so exchanges are followed by other dialogs' openers."""
    dice, long = random.Random(0), [dialog for dialog in some if dialog.source == "structflow"]
    openers = sorted({dialog.name: dialog.turns[0][1] for dialog in reversed(long)}.items())
    picks = ((dialog, *dice.choice(openers)) for dialog in long)
    return [
        dialogs.Dialog("joined", dialog.name, [*dialog.turns[:2], ("user", opener, "new_task")])
        for dialog, name, opener in picks
        if name != dialog.name
    ]


def train(some, heard, model):
    sources, labels, features = map(np.array, zip(*examples(some + joined(some), heard), strict=True))
    weights = np.array([WEIGHTS[source] for source in sources])
    dimensions = 2 * len(next(iter(heard.values())).vector)
    newness = np.select([labels == "new_task", labels == "shift"], [1, SHIFT_IS_NEW], 0)
    heads = [(newness, weights[:, 0]), (labels == "revision", weights[:, 1] * (labels != "new_task"))]
    found = []
    for (targets, own), embedding_scale, strength in zip(heads, EMBEDDING_SCALE, C, strict=True):
        scales = np.repeat([1, embedding_scale], [features.shape[1] - dimensions, dimensions])
        found.append(_regress(features * scales, targets * 1.0, own, strength) * np.append(scales, 1))
    return {"model": model, "new_task": found[0].round(3).tolist(), "revision": found[1].round(3).tolist()}


def _regress(features, targets, weights, strength):
    """A target between 0 and 1 counts as that much of a yes, and the rest of a no."""
    shares = np.concatenate((weights * targets, weights * (1 - targets)))
    answers, kept = np.repeat([1, 0], len(targets)), shares > 0
    regression = LogisticRegression(C=strength, solver="newton-cholesky", tol=1e-8)
    regression.fit(np.tile(features, (2, 1))[kept], answers[kept], shares[kept])
    return np.append(regression.coef_[0], regression.intercept_)


if __name__ == "__main__":
    embedder, everything = Embedder(Settings().embedding_model), corpus()
    SHIPPED.write_text(json.dumps(train(everything, hear(everything, embedder), embedder.model)) + "\n")
