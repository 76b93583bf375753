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


def default_min_count(counts: Sequence[int]) -> int:
    """Five, or fewer if over 5% of the text would then be unknown."""
    seen, min_count = np.asarray(counts), _USUAL_MIN_COUNT
    while seen[seen < min_count].sum() > _MAX_UNKNOWN_SHARE * seen.sum():
        min_count -= 1
    return min_count


@dataclass(frozen=True)
class Vocabulary:
    words: Sequence[str]
    """By id: the special words, then the training split's, commonest first."""
    unit: Unit

    def __len__(self) -> int:
        return len(self.words)

    @cached_property
    def ids(self) -> dict[str, int]:
        """Without the special tokens, so that a word which is spelled like one stays a word."""
        first = len(SPECIAL_WORDS)
        return {word: index for index, word in enumerate(self.words[first:], first)}

    def extended(self, words: Sequence[str]) -> Vocabulary:
        """With the new ones among `words` appended. The existing words keep their ids."""
        return Vocabulary([*self.words, *(w for w in words if w not in self.ids)], self.unit)

    def word_starts(self, unit: Unit) -> list[bool]:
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
