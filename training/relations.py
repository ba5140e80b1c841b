"""Trains the relation model, and writes the weights that gesa ships: python -m training.relations"""

import json
import random
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from gesa.conversations.evidence import BEFORE_THE_VECTORS, EARLIER_TURNS, EmbeddedTurn, Exchange, features_of
from gesa.meaning.embedder import Embedder
from gesa.settings import Settings
from training import dialogs

SHIPPED = Path(__file__).parents[1] / "workers" / "gesa" / "conversations" / "relation_weights.json"

# The weight of one example, for the new-task head and for the revision head.
WEIGHTS = {"structflow": (6, 6), "model-labelled": (12, 8), "tasks": (0.5, 0.05), "tiage": (1, 0.3), "joined": (0.5, 0)}
WEIGHTS |= {"neighbours": (0.5, 0), "settings": (1, 0.05), "corrections": (4, 4)}
SUBJECTS, NEIGHBOURS = 15, 3
NEW_TASK_WEIGHT = 2  # in other corpora it misses far more new tasks than it imagines
SHIFT_IS_NEW = 0.7  # a drift to a related subject is finer than a new task
EMBEDDING_SCALE = (0.12, 0.25)  # holds the embeddings' weights closer to 0 than the other features'
C = (10, 3)


def corpus():
    """But for the tasks, which `with_tasks` adds."""
    return dialogs.structflow() + dialogs.tiage("train") + dialogs.model_labelled() + dialogs.corrections()


def hear_all(embedder):
    texts = [(*turn, None) for some in dialogs.settings().values() for task in some for turn in task.turns]
    return hear([*corpus(), *dialogs.tasks(), dialogs.Dialog("", "", texts)], embedder)


def by_subject(heard):
    """The public tasks, with clusters of their embeddings as subjects; and each subject's nearest others."""
    apart = dialogs.tasks_apart()
    means = normalize([np.mean([heard[text].vector for _, text in task.turns[:6]], axis=0) for task in apart])
    clusters = KMeans(SUBJECTS, n_init=5, random_state=0).fit(means)
    centres = normalize(clusters.cluster_centers_)
    nearest = np.argsort(-centres @ centres.T)[:, 1 : 1 + NEIGHBOURS].tolist()
    return [task._replace(subject=int(subject)) for task, subject in zip(apart, clusters.labels_, strict=True)], nearest


def with_tasks(some, tasks, nearest, settings):
    dice = random.Random(0)
    made = dialogs.chained("tasks", "", tasks, dice)
    made += dialogs.chained(
        "neighbours", "", tasks, dice, follows=lambda one, other: one.subject in nearest[other.subject]
    )
    return some + made + [each for own in settings for each in dialogs.chained("settings", "", own, dice, times=6)]


def hear(some, embedder):
    texts = sorted({text for dialog in some for _, text, _ in dialog.turns})
    return {text: EmbeddedTurn(text, vector) for text, vector in zip(texts, embedder.embed(texts), strict=True)}


def exchanges(some, heard):
    """Each labelled turn's source and label, and what the stitcher would know of it."""
    for dialog in some:
        earlier, reply = [], None
        for role, text, label in dialog.turns:
            if role == "assistant":
                reply = heard[text]
                continue
            if label:
                yield dialog.source, label, Exchange(heard[text], reply, earlier)
            earlier, reply = [heard[text], *earlier][:EARLIER_TURNS], None


def examples(some, heard):
    return ((source, label, features_of(exchange)) for source, label, exchange in exchanges(some, heard))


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
    is_embedding = np.zeros(features.shape[1], bool)
    is_embedding[BEFORE_THE_VECTORS:][: 2 * len(next(iter(heard.values())).vector)] = True
    newness = np.select([labels == "new_task", labels == "shift"], [1, SHIFT_IS_NEW], 0)
    heads = [
        (newness, weights[:, 0] * np.where(labels == "new_task", NEW_TASK_WEIGHT, 1)),
        (labels == "revision", weights[:, 1] * (labels != "new_task")),
    ]
    found = []
    for (targets, own), embedding_scale, strength in zip(heads, EMBEDDING_SCALE, C, strict=True):
        scales = np.where(is_embedding, embedding_scale, 1)
        found.append(_regress(features * scales, targets * 1.0, own, strength) * np.append(scales, 1))
    return {"model": model, "new_task": found[0].round(3).tolist(), "revision": found[1].round(3).tolist()}


def _regress(features, targets, weights, strength):
    """A target between 0 and 1 counts as that much of a yes, and the rest of a no."""
    shares = np.concatenate((weights * targets, weights * (1 - targets)))
    answers, kept = np.repeat([1, 0], len(targets)), shares > 0
    regression = LogisticRegression(C=strength, solver="newton-cholesky", tol=1e-8)
    regression.fit(np.tile(features, (2, 1))[kept], answers[kept], shares[kept])
    return np.append(regression.coef_[0], regression.intercept_)


def train_on_everything(heard, model):
    return train(with_tasks(corpus(), *by_subject(heard), dialogs.settings().values()), heard, model)


if __name__ == "__main__":
    embedder = Embedder(Settings().embedding_model)
    SHIPPED.write_text(json.dumps(train_on_everything(hear_all(embedder), embedder.model)) + "\n")
