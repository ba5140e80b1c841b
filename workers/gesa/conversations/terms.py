"""A text's search terms. Their hashes are stored, so a change here needs a migration."""

import re
import unicodedata
from collections import Counter
from functools import lru_cache

from xxhash import xxh32_intdigest

# A word, or words joined as in a path, an address or a name in code. Chinese and Japanese have no spaces.
TOKEN = re.compile(r"[\u3040-\u9fff]+|[^\W\u3040-\u9fff]+(?:[-./\\:@]{1,3}[^\W\u3040-\u9fff]+)*")
_PARTS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+")
_UNSPACED = re.compile(r"[\u3040-\u9fff]")
_ENDING = re.compile(r"(?<=[^su])s$|(?<=\w{3})(?:ing|ed)$")
_IDENTIFIER = re.compile(r"[A-Z]{5}|[a-z][A-Z]|[_/\\@]|\w\.[a-z]|[A-Za-z].*\d\d|\d{5}")
_IDENTIFIER_WEIGHT, _NAME_WEIGHT = 5, 1.5
_LONGEST = 200
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a about after again all also am an and any are as at be because been before being but by can could d did do
        does doing don for from had has have having he her here hers him his how i if in into is it its just ll m me
        more most my no nor not of off on once only or other our out over own please re s same she should so some such
        t than that the their them then there these they this those through to too up us ve very was we were what when
        where which while who whom whose why will with would you your""",
    )
)


def count_terms(text: str) -> Counter[int]:
    """By hash."""
    counts = Counter[int]()
    for token, times in Counter(TOKEN.findall(text)).items():
        for term in terms_of(token[:_LONGEST]):
            counts[term] += times
    return counts


def weigh_terms(query: str) -> tuple[dict[int, float], set[int]]:
    """Who writes out an identifier or a name is looking for just that.

    Also returns the terms that need not be met, as a path may be stored with another beginning.
    """
    weights, optional = dict[int, float](), set[int]()
    for found in TOKEN.finditer(query):
        token, terms = found[0][:_LONGEST], terms_of(found[0][:_LONGEST])
        is_name = token[0].isupper() and not re.search(
            r"(?:^|[.!?:])\s*$", query[max(found.start() - 4, 0) : found.start()]
        )
        weight = _IDENTIFIER_WEIGHT if _IDENTIFIER.search(token) else _NAME_WEIGHT if is_name else 1
        if len(terms) > 1 and not _UNSPACED.match(token):
            whole = xxh32_intdigest(_stem(unicodedata.normalize("NFKC", token).casefold()).encode())
            weights |= dict.fromkeys(terms, min(weight / (len(terms) - 1), 1)) | weights | {whole: weight}
            optional.add(whole)
        else:
            weights |= dict.fromkeys(terms, weight)
    return weights, optional


@lru_cache(20_000)
def terms_of(token: str) -> tuple[int, ...]:
    """An identifier counts whole, by its last segment, and by each word in it. Other words count by their stems."""
    token = unicodedata.normalize("NFKC", token)
    if _UNSPACED.match(token):
        terms = {token[at : at + 2] for at in range(max(len(token) - 1, 1))}
    elif token.isalpha() and (token[1:].islower() or token.isupper() or not token.isascii()):
        terms = {_stem(token.casefold())}
    else:
        segments = re.split(r"[/\\:]", token)
        words = [*re.findall(r"\w+", token), *_PARTS.findall(token)]
        terms = {_stem(each.casefold()) for each in (token, segments[-1], *words)}
    return tuple(xxh32_intdigest(term.encode()) for term in sorted(terms) if term)


def _stem(word: str) -> str:
    """Of English endings, roughly. Empty for a word that says nothing."""
    if word in _STOP_WORDS:
        return ""
    if len(word) < 4 or not word.isalpha():
        return word
    stem = _ENDING.sub("", _ENDING.sub("", word))
    stem = stem[:-1] if len(stem) > 3 and stem[-1] == "e" else stem
    stem = stem[:-1] if len(stem) > 3 and stem[-1] == stem[-2] else stem
    return stem[:-1] + "i" if stem[-1] == "y" else stem
