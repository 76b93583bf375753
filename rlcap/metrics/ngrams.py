"""The n-gram engine under BLEU, CIDEr and the CIDEr-D reward.

An n-gram is a number: the rank of the pair (its first n - 1 words' number, its last word) among
the references' pairs. Counting is then sorting and matching is binary search, over all captions
at once and with no hash that could collide.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from rlcap.metrics.ragged import Ragged, owners, ranges

ORDERS = 4

_HALF = 32  # a pair of numbers is one int64: the first in its high half, the second in its low
_LAST = np.iinfo(np.int64).max  # appended to sorted keys, so that a search always lands inside


@dataclass(frozen=True)
class Counts:
    """Caption `rows[k]` holds the n-gram `grams[k]` `counts[k]` times."""

    rows: np.ndarray
    grams: np.ndarray
    counts: np.ndarray


@dataclass(frozen=True)
class Overlap:
    """What candidates share with the references of their images, in n-grams of one order.

    Entry `entries[m]` of `candidates` occurs `counts[m]` times in reference `references[m]`.
    """

    candidates: Counts
    entries: np.ndarray
    references: np.ndarray
    counts: np.ndarray


class Postings:
    """Where the references hold their n-grams of one order, sorted by image, n-gram, reference."""

    def __init__(
        self, rows: np.ndarray, grams: np.ndarray, distinct: int, image_offsets: np.ndarray
    ) -> None:
        sizes = np.diff(image_offsets)
        self.distinct = distinct
        self._image_offsets = image_offsets
        self._slots = int(sizes.max())
        images = owners(sizes)
        slots = np.arange(len(images)) - image_offsets[images]
        keys = self._first_key(images[rows], grams) + slots[rows]
        self._keys, counts = np.unique(keys, return_counts=True)
        self._counts = counts.astype(np.min_scalar_type(counts.max(initial=0)))
        self._starts = np.searchsorted(self._keys, self._first_key(np.arange(len(sizes) + 1), 0))

    def _first_key(self, images: np.ndarray, grams: np.ndarray | int) -> np.ndarray:
        return (images * (self.distinct + 1) + grams) * self._slots

    def counts(self) -> Counts:
        pairs, slots = np.divmod(self._keys, self._slots)
        images, grams = np.divmod(pairs, self.distinct + 1)
        return Counts(self._image_offsets[images] + slots, grams, self._counts)

    def document_frequencies(self) -> np.ndarray:
        """For each n-gram, the number of images that have it in a reference."""
        pairs = self._keys // self._slots
        once_an_image = pairs[np.diff(pairs, prepend=-1) > 0]
        return np.bincount(once_an_image % (self.distinct + 1), minlength=self.distinct)

    def overlap(self, images: np.ndarray, candidates: Counts) -> Overlap:
        # A batch has few images. Their postings fit the processor's cache, which all do not.
        starts = self._starts[(present := np.unique(images))]
        nearby = ranges(starts, self._starts[present + 1] - starts)
        known = np.flatnonzero(candidates.grams < self.distinct)
        images = images[candidates.rows[known]]
        first = self._first_key(images, candidates.grams[known])
        entries, found = _find(self._keys[nearby], first, self._slots)
        found = nearby[found]
        references = (self._image_offsets[images] - first)[entries] + self._keys[found]
        return Overlap(candidates, known[entries], references, self._counts[found])


class NgramIndex:
    """The 1- to 4-grams of references. Those of image i start at `image_offsets[i]`."""

    def __init__(self, references: Ragged, image_offsets: np.ndarray) -> None:
        self.image_offsets = image_offsets
        self.sizes = np.diff(image_offsets)
        self.lengths = references.lengths
        self._pairs: list[np.ndarray] = []
        self.postings = [
            Postings(rows, grams, len(self._pairs[-1]), image_offsets)
            for rows, grams in _ngrams(references, self._learn)
        ]

    def overlaps(self, images: np.ndarray, candidates: Ragged) -> list[Overlap]:
        """One overlap for each order. Candidate r describes image `images[r]`."""
        overlaps = []
        for postings, (rows, grams) in zip(
            self.postings, _ngrams(candidates, self._look_up), strict=True
        ):
            keys, counts = np.unique(rows << _HALF | grams, return_counts=True)
            counted = Counts(keys >> _HALF, keys & (1 << _HALF) - 1, counts)
            overlaps.append(postings.overlap(images, counted))
        return overlaps

    def _learn(self, order: int, pairs: np.ndarray) -> np.ndarray:
        self._pairs.append(np.append(pairs, _LAST))
        return np.arange(len(pairs))

    def _look_up(self, order: int, pairs: np.ndarray) -> np.ndarray:
        known = self._pairs[order]
        ranks = np.searchsorted(known, pairs)
        # Unknown n-grams match nothing, but CIDEr's norm counts how often each is repeated.
        return np.where(known[ranks] == pairs, ranks, len(known) + np.arange(len(pairs)))


def _find(keys: np.ndarray, firsts: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Every (q, k) with `firsts[q] <= keys[k] < firsts[q] + width`, for sorted keys."""
    starts = np.searchsorted(keys, firsts)
    hits = np.flatnonzero(np.append(keys, _LAST)[starts] < firsts + width)  # the lesser part
    lengths = np.searchsorted(keys, firsts[hits] + width) - starts[hits]
    return hits.repeat(lengths), ranges(starts[hits], lengths)


def _ngrams(
    captions: Ragged, number: Callable[[int, np.ndarray], np.ndarray]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each order, the caption and the number of every n-gram in it.

    `number(order, pairs)` numbers the distinct pairs, which it is given sorted.
    """
    rows = owners(captions.lengths)
    ends = np.arange(len(rows))
    grams = np.zeros_like(ends)
    for order in range(ORDERS):
        pairs, inverse = np.unique(grams << _HALF | captions.values[ends], return_inverse=True)
        grams = number(order, pairs)[inverse]
        yield rows, grams
        grows = ends + 1 < captions.offsets[1:][rows]
        rows, ends, grams = rows[grows], ends[grows] + 1, grams[grows]
