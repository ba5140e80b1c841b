"""What the relation model sees of a user turn and the exchange before it."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gesa.meaning.embedder import Vector

EARLIER_TURNS = 3

_READ = 2000  # characters
_CJK = re.compile(r"[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+")
_WORD = re.compile(r"[^\W_]{3,}")
_IDLE_WORDS = frozenset(
    re.findall(
        r"\w+",
        """the and for you your can could would should will please that this these those with what how why who
        when where which are was were have has had not but from about into there their they them then than
        also just like want need some any get give tell make does did its our out all one more very know
        sure yes okay thanks thank help let 什么 怎么 如何 一下 可以 帮我 一个 我们 你们 请问""",
    )
)
_POINTS_BACK = re.compile(r"\b(?:it|its|that|this|these|those|they|them|there|he|she|one|ones)\b|[它这那他她]")
_MARKS = [
    _POINTS_BACK,
    re.compile(r"\b(?:previous|earlier|above|you (?:just )?(?:said|mentioned|gave|provided|wrote)|(?:yo)?ur last)\b"),
    re.compile(r"\b(?:instead|rather|actually|wait|too (?:long|short|much|vague|formal)|this time|again)\b"),
    re.compile(r"\b(?:revis|refin|rewr[io]t|rephras|adjust|modif|simplif|shorte|reword|tweak|chang|updat|narrow)"),
    re.compile(r"\b(?:make (?:it|them|this|that)|more \w+|less \w+|simpler|longer|add|include|remove|focus)\b"),
    re.compile(r"\b(?:now|next|building|based on|following|continuing|given|further|also|summar\w+)\b"),
    re.compile(r"\b(?:shift\w*|switch\w*|moving on|by the way|btw|anyway|different|separate\w*|unrelated|another)\b"),
    re.compile(r"^\W*(?:no|nope|nah|not|sorry|hmm+|but)\b"),
    re.compile(r"^\W*(?:yes|yeah|yep|ok|okay|sure|great|thanks|thank|cool|nice|good|perfect)\b"),
    re.compile(r"\?\s*$"),
]
_INVITES_MORE = re.compile(r"(?:any|some)(?:thing| ?\w*) (?:else|more|other|further)|what else|还有|其他")


class EmbeddedTurn(NamedTuple):
    """A turn's words, with their vector if there is a model."""

    text: str
    vector: Vector | None = None


class Exchange(NamedTuple):
    """A user's turn, and what came before it."""

    turn: EmbeddedTurn
    reply: EmbeddedTurn | None  # the assistant's last words since the user's previous turn
    earlier: Sequence[EmbeddedTurn]  # the user's turns, latest first; there is at least one


def is_mostly_cjk(text: str) -> bool:
    """Whether the text is Chinese, Japanese or Korean, where spaces do not mark words."""
    text = text[:_READ]
    return 4 * sum(map(len, _CJK.findall(text))) > len(text)


def words_of(text: str) -> set[str]:
    """Rough stems; Chinese, which has no spaces, gives pairs of characters."""
    text = text[:_READ].lower()
    pairs = {run[at : at + 2] for run in _CJK.findall(text) for at in range(len(run) - 1)}
    return {word.removesuffix("s")[:6] for word in pairs.union(_WORD.findall(_CJK.sub(" ", text))) - _IDLE_WORDS}


def points_back(text: str) -> bool:
    """Whether it has words that refer to something said earlier."""
    return bool(_POINTS_BACK.search(text[:_READ].lower()))


def awaits_answer(reply: EmbeddedTurn | None) -> bool:
    """Whether the assistant asked something, other than whether there is anything else."""
    ending = reply.text[-200:].lower().rstrip() if reply else ""
    return ending.endswith(("?", "\uff1f")) and not _INVITES_MORE.search(ending)


def features_of(exchange: Exchange) -> Vector:
    """Measures of likeness and wording, then the embeddings of the turn and the reply. All vectors must be there."""
    turn, previous = exchange.turn, exchange.earlier[0]
    reply = exchange.reply or previous
    others = [reply, *exchange.earlier, *[exchange.earlier[-1]] * EARLIER_TURNS][: 1 + EARLIER_TURNS]
    vectors = np.array([each.vector for each in (turn, *others)])
    cosines = (vectors[1:] @ vectors[0]).tolist()
    words = words_of(turn.text)
    overlaps = [len(words & words_of(each.text)) / (len(words) + 1) for each in others]
    likeness = [*cosines, max(cosines), max(cosines[:2]), *overlaps[:2], max(overlaps), float(vectors[1] @ vectors[2])]
    length, reply_length = (math.log1p(min(len(each.text), _READ)) / 4 - 1 for each in (turn, reply))
    text = turn.text[:_READ].lower()
    wording = [*(bool(mark.search(text)) / 3 for mark in _MARKS), awaits_answer(exchange.reply) / 3]
    # How alike two turns on one subject are depends on how much they say.
    crossed = [each * size for each in (max(cosines), cosines[0], cosines[1]) for size in (length, reply_length)]
    return np.concatenate(
        (likeness, [length, reply_length], wording, crossed, vectors[0], vectors[1]), dtype=np.float32
    )
