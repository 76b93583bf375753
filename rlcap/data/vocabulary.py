"""Words and their ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

import numpy as np

from rlcap.data.tokenizer import Unit, detokenize, tokenize

# The end token also pads, so a row of ids needs no separate length or mask.
END = 0
UNKNOWN = 1
SPECIAL_WORDS = ("<end>", "<unknown>")

_USUAL_MIN_COUNT = 5
_MAX_UNKNOWN_SHARE = 0.05


def vocabulary_size(counts: Sequence[int], min_count: int | None = None) -> int:
    """How many ids a model needs for the words seen `min_count` times, special ones included.

    The default is five times, or fewer where that would leave over 5% of the text unknown.
    """
    seen = np.asarray(counts)
    if min_count is None:
        min_count = _USUAL_MIN_COUNT
        while seen[seen < min_count].sum() > _MAX_UNKNOWN_SHARE * seen.sum():
            min_count -= 1
    return len(SPECIAL_WORDS) + int((seen >= min_count).sum())


@dataclass(frozen=True)
class Vocabulary:
    words: Sequence[str]
    """By id: the special words, then the training split's, commonest first."""
    unit: Unit

    def __len__(self) -> int:
        return len(self.words)

    @cached_property
    def ids(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.words)}

    def extended(self, words: Sequence[str]) -> "Vocabulary":
        """With the new ones among `words` appended. The existing words keep their ids."""
        return Vocabulary(list(dict.fromkeys([*self.words, *words])), self.unit)

    def word_starts(self) -> list[bool]:
        return [index != END for index in range(len(self))]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Each text's ids. A word outside the vocabulary becomes the unknown token."""
        ids = self.ids
        return [[ids.get(word, UNKNOWN) for word in row] for row in tokenize(texts, self.unit)]

    def decode(self, captions: Sequence[Sequence[int]]) -> list[str]:
        """The text of each row of ids, up to its end token."""
        return [
            detokenize([self.words[i] for i in takewhile(lambda i: i != END, row)], self.unit)
            for row in captions
        ]
