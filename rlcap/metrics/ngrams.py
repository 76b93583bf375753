"""N-gram counting and matching for BLEU, CIDEr and the CIDEr-D reward.

Each n-gram gets an integer id: the rank of the pair (id of its first n - 1 words, last word) among
the references' pairs. Counting is then a sort and matching a binary search, vectorized over all
captions. There is no hashing, so there are no collisions.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from rlcap.metrics.ragged import Ragged, ranges, row_indices

ORDERS = 4

HALF = 32  # a pair of ids is packed into one int64, 32 bits each
_SENTINEL = np.iinfo(np.int64).max  # ends the sorted pairs, so a search never passes the end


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
    """An inverted index of the references' n-grams of one order.

    A key packs (image, n-gram id, reference's position in the image) into one sortable integer.
    `distinct` is the number of n-gram ids, including the sentinel's.
    """

    def __init__(
        self, rows: np.ndarray, grams: np.ndarray, distinct: int, image_offsets: np.ndarray
    ) -> None:
        sizes = np.diff(image_offsets)
        self.distinct = distinct
        self._image_offsets = image_offsets
        self._slots = int(sizes.max())
        images = row_indices(sizes)
        slots = np.arange(len(images)) - image_offsets[images]
        keys = self._first_key(images[rows], grams) + slots[rows]
        self._keys, counts = np.unique(keys, return_counts=True)
        self._counts = counts.astype(np.min_scalar_type(counts.max(initial=0)))
        self._starts = np.searchsorted(self._keys, self._first_key(np.arange(len(sizes) + 1), 0))

    def _first_key(self, images: np.ndarray, grams: np.ndarray | int) -> np.ndarray:
        return (images * self.distinct + grams) * self._slots

    def counts(self) -> Counts:
        pairs, slots = np.divmod(self._keys, self._slots)
        images, grams = np.divmod(pairs, self.distinct)
        return Counts(self._image_offsets[images] + slots, grams, self._counts)

    def document_frequencies(self, images: int) -> np.ndarray:
        """For each n-gram, how many of the first `images` have it in a reference."""
        pairs = self._keys[: self._starts[images]] // self._slots
        unique_pairs = pairs[np.diff(pairs, prepend=-1) > 0]
        return np.bincount(unique_pairs % self.distinct, minlength=self.distinct)

    def overlap(self, images: np.ndarray, candidates: Counts) -> Overlap:
        # Search only the postings of this batch's images, which fit in the CPU cache.
        starts = self._starts[(present := np.unique(images))]
        in_batch = ranges(starts, self._starts[present + 1] - starts)
        known = np.flatnonzero(candidates.grams < self.distinct)
        images = images[candidates.rows[known]]
        first = self._first_key(images, candidates.grams[known])
        entries, found = _find(self._keys[in_batch], first, self._slots)
        found = in_batch[found]
        references = (self._image_offsets[images] - first)[entries] + self._keys[found]
        return Overlap(candidates, known[entries], references, self._counts[found])


class NgramIndex:
    """The 1- to 4-grams of references. Those of image i start at `image_offsets[i]`."""

    def __init__(self, references: Ragged, image_offsets: np.ndarray) -> None:
        self.image_offsets = image_offsets
        self.sizes = np.diff(image_offsets)
        self.lengths = references.lengths
        self.pairs: list[np.ndarray] = []
        self.postings = [
            Postings(rows, grams, len(self.pairs[-1]), image_offsets)
            for rows, grams in _ngrams(references, self._assign_ids)
        ]

    def overlaps(self, images: np.ndarray, candidates: Ragged) -> list[Overlap]:
        """One overlap for each order. Candidate r describes image `images[r]`."""
        overlaps = []
        for postings, (rows, grams) in zip(
            self.postings, _ngrams(candidates, self._look_up_ids), strict=True
        ):
            keys, counts = np.unique(rows << HALF | grams, return_counts=True)
            counted = Counts(keys >> HALF, keys & (1 << HALF) - 1, counts)
            overlaps.append(postings.overlap(images, counted))
        return overlaps

    def _assign_ids(self, order: int, pairs: np.ndarray) -> np.ndarray:
        self.pairs.append(np.append(pairs, _SENTINEL))
        return np.arange(len(pairs))

    def _look_up_ids(self, order: int, pairs: np.ndarray) -> np.ndarray:
        known = self.pairs[order]
        ranks = np.searchsorted(known, pairs)
        # Unknown n-grams match nothing, but CIDEr's norm counts how often each is repeated.
        new_ids = len(known) + np.arange(len(pairs))
        return np.where(known[ranks] == pairs, ranks, new_ids)


def _find(keys: np.ndarray, firsts: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Every (q, k) with `firsts[q] <= keys[k] < firsts[q] + width`, for sorted keys."""
    starts = np.searchsorted(keys, firsts)
    in_bounds = np.flatnonzero(starts < len(keys))
    # Most queries match nothing, so the second search is only for those that do.
    nearest, ends = keys[starts[in_bounds]], firsts[in_bounds] + width
    hits = in_bounds[nearest < ends]
    lengths = np.searchsorted(keys, firsts[hits] + width) - starts[hits]
    return hits.repeat(lengths), ranges(starts[hits], lengths)


def _ngrams(
    captions: Ragged, ids_of: Callable[[int, np.ndarray], np.ndarray]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each order, the caption index and the id of every n-gram.

    `ids_of(order, pairs)` returns the ids of sorted, distinct pairs.
    """
    rows = row_indices(captions.lengths)
    ends = np.arange(len(rows))
    grams = np.zeros_like(ends)
    for order in range(ORDERS):
        pairs, inverse = np.unique(grams << HALF | captions.values[ends], return_inverse=True)
        grams = ids_of(order, pairs)[inverse]
        yield rows, grams
        extendable = ends + 1 < captions.offsets[1:][rows]
        rows, ends, grams = rows[extendable], ends[extendable] + 1, grams[extendable]
