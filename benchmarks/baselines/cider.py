"""CIDEr-D as a reward, on Python dictionaries."""

import math
from collections import Counter
from collections.abc import Sequence

from rlcap.data.vocabulary import END

Vectors = list[dict[tuple[int, ...], float]]


class DictionaryCider:
    """`references[i]` has the captions of image i, each with its end token."""

    def __init__(self, references: Sequence[Sequence[list[int]]]) -> None:
        self._references = references
        self._frequencies = Counter(
            gram for own in references for gram in {g for caption in own for g in _grams(caption)}
        )

    def __call__(self, image: int, caption: list[int]) -> float:
        caption = caption[: caption.index(END) + 1] if END in caption else caption
        ours, total = self._vectors(caption), 0.0
        for reference in self._references[image]:
            penalty = math.exp(-((len(caption) - len(reference)) ** 2) / 72)
            for mine, theirs in zip(ours, self._vectors(reference), strict=True):
                shared = sum(min(w, theirs[g]) * theirs[g] for g, w in mine.items() if g in theirs)
                if shared:
                    norms = math.hypot(*mine.values()) * math.hypot(*theirs.values())
                    total += penalty * shared / norms
        return 10 * total / 4 / len(self._references[image])

    def _vectors(self, caption: list[int]) -> Vectors:
        vectors: Vectors = [{}, {}, {}, {}]
        for gram, count in _grams(caption).items():
            rarity = math.log(len(self._references) / max(1, self._frequencies[gram]))
            vectors[len(gram) - 1][gram] = count * rarity
        return vectors


def _grams(words: list[int]) -> Counter[tuple[int, ...]]:
    return Counter(tuple(words[i : i + n]) for n in range(1, 5) for i in range(len(words) - n + 1))
