"""A text's words as a vector, which stands in where it has no embedding."""

import re
import unicodedata

import numpy as np
from xxhash import xxh32_intdigest

from gesa.meaning.embedder import CHARS, Vector

_DIMENSIONS = 512
_STEM = 5  # letters
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")  # Chinese and Japanese have no spaces


def hash_words(text: str) -> Vector:
    """A unit vector of hashed stems. Short words are the commonest, so they count for less."""
    vector = np.zeros(_DIMENSIONS, np.float32)
    for stem in sorted(
        {word[:_STEM] for word in _WORD.findall(unicodedata.normalize("NFKC", text[:CHARS]).casefold())}
    ):
        digest = xxh32_intdigest(stem.encode())
        vector[digest % _DIMENSIONS] += min(len(stem.encode()), 4) * (1 if digest >> 31 else -1)
    return vector / max(float(np.linalg.norm(vector)), 1)
