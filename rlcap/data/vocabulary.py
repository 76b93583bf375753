"""Words and their ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from rlcap.data.tokenizer import Unit, detokenize

# The end token also starts the LSTM and pads, so a row of ids alone says where its caption ends.
END = 0
UNKNOWN = 1
SPECIAL_WORDS = ("<end>", "<unknown>")

_USUAL_MIN_COUNT = 5
_MOST_UNKNOWN = 0.05


def vocabulary_size(counts: Sequence[int], min_count: int | None = None) -> int:
    """How many ids a model needs for the words seen `min_count` times, special ones included.

    The default is five times, or fewer where that would leave over 5% of the text unknown.
    """
    seen = np.asarray(counts)
    if min_count is None:
        min_count = _USUAL_MIN_COUNT
        while seen[seen < min_count].sum() > _MOST_UNKNOWN * seen.sum():
            min_count -= 1
    return len(SPECIAL_WORDS) + int((seen >= min_count).sum())


@dataclass(frozen=True)
class Vocabulary:
    words: Sequence[str]
    """By id: the special words, then the training split's, commonest first."""
    unit: Unit

    def __len__(self) -> int:
        return len(self.words)

    def decode(self, captions: Sequence[Sequence[int]]) -> list[str]:
        """The text of each row of ids, up to its end token."""
        return [
            detokenize([self.words[i] for i in takewhile(lambda i: i != END, row)], self.unit)
            for row in captions
        ]
