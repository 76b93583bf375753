"""CIDEr-D (Vedantam et al. 2015) as a metric, which pycocoevalcap calls CIDEr, and as a reward."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from rlcap.data.vocabulary import END
from rlcap.metrics.ngrams import ORDERS, Counts, NgramIndex, Overlap
from rlcap.metrics.ragged import Ragged, lengths_of, offsets_of, ranges

SIGMA = 6.0  # of the Gaussian penalty on a difference in length
SCALE = 10.0
_IDF_IMAGES = 1000


class Cider:
    """Scores candidates with the document frequencies of the index's references.

    Without `idf`, every n-gram weighs the same. With `idf_images`, only so many of the first images
    are counted for it.
    """

    def __init__(self, index: NgramIndex, idf: bool = True, idf_images: int | None = None) -> None:
        self._index, images = index, idf_images or len(index.sizes)
        self.squared_idfs = []
        self.inverse_norms = []
        for postings in index.postings:
            weights = np.ones(postings.distinct)
            if idf:
                weights = np.log(images / np.maximum(postings.document_frequencies(images), 1))
            self.squared_idfs.append(weights**2)
            self.inverse_norms.append(
                _inverse_norms(postings.counts(), self.squared_idfs[-1], len(index.lengths))
            )

    def __call__(
        self, images: np.ndarray, lengths: np.ndarray, overlaps: list[Overlap]
    ) -> np.ndarray:
        """[R] scores of candidates with these images [R], lengths [R] and overlaps."""
        total = np.zeros(len(images))
        for overlap, squared_idf, inverse_norms in zip(
            overlaps, self.squared_idfs, self.inverse_norms, strict=True
        ):
            candidates, entries = overlap.candidates, overlap.entries
            rows = candidates.rows[entries]
            clipped = np.minimum(candidates.counts[entries], overlap.counts)
            products = clipped * overlap.counts * squared_idf[candidates.grams[entries]]
            gaps = lengths[rows] - self._index.lengths[overlap.references]
            products *= np.exp(gaps**2 / (-2 * SIGMA**2)) * inverse_norms[overlap.references]
            sums = np.bincount(rows, products, minlength=len(images))
            total += sums * _inverse_norms(candidates, squared_idf, len(images))
        return SCALE * total / (ORDERS * self._index.sizes[images])


def _inverse_norms(grams: Counts, squared_idf: np.ndarray, captions: int) -> np.ndarray:
    """One over the length of each caption's tf-idf vector, and 0 for a vector of zeros."""
    # Clipping maps each unknown n-gram to the last id, the sentinel, which no reference has.
    squares = np.square(grams.counts, dtype=float) * squared_idf.take(grams.grams, mode="clip")
    norms = np.sqrt(np.bincount(grams.rows, squares, minlength=captions))
    return np.divide(1, norms, out=np.zeros(captions), where=norms > 0)


class CiderReward:
    """CIDEr-D on word ids, with the training set's document frequencies.

    The end token counts as a word. Without it, a policy gains by stopping mid-phrase ("with a").

    `tokens` holds all references end to end, with ids from 1 and no end tokens; `caption_offsets`
    [C + 1] indexes into it, and `image_offsets` [I + 1] into the captions.
    """

    def __init__(
        self,
        tokens: np.ndarray,
        caption_offsets: np.ndarray,
        image_offsets: np.ndarray,
        idf_images: int | None = None,
    ) -> None:
        self._corpus = tokens, caption_offsets, image_offsets
        ended = np.insert(tokens.astype(np.int32), caption_offsets[1:].astype(np.int64), END)
        self.references = Ragged.from_lengths(ended, np.diff(caption_offsets) + 1)
        self.index = NgramIndex(self.references, image_offsets.astype(np.int64))
        self.cider = Cider(self.index, idf_images=idf_images)

    def for_references(self, references: Sequence[np.ndarray]) -> tuple[CiderReward, int]:
        """A reward for further images, and the number that it gives the first of them.

        Each has references [K, T] that are padded like captions. They do not count in the idf,
        which comes from an even sample of this reward's images, so that building it is quick.
        """
        tokens, lengths, sizes = self._idf_sample
        rows = np.concatenate(references)
        is_word = np.cumsum(rows == END, axis=1) == 0
        caption_offsets = offsets_of(np.concatenate([lengths, is_word.sum(axis=1)]))
        image_offsets = offsets_of(np.concatenate([sizes, lengths_of(references)]))
        tokens = np.concatenate([tokens, rows[is_word]])
        return CiderReward(tokens, caption_offsets, image_offsets, len(sizes)), len(sizes)

    @cached_property
    def _idf_sample(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Some images' tokens end to end, their captions' lengths, and their caption counts."""
        tokens, caption_offsets, image_offsets = self._corpus
        count = len(image_offsets) - 1
        images = np.arange(0, count, math.ceil(count / _IDF_IMAGES))
        sizes = np.diff(image_offsets)[images]
        captions = ranges(image_offsets[images], sizes)
        lengths = np.diff(caption_offsets)[captions]
        return tokens[ranges(caption_offsets[captions], lengths)], lengths, sizes

    def __call__(self, images: np.ndarray, captions: np.ndarray) -> np.ndarray:
        """[R] rewards of captions [R, T] for images [R]. A row ends with its first end token."""
        images = images.astype(np.int64)
        is_end = captions == END
        counted = np.cumsum(is_end, axis=1) == is_end
        lengths = counted.sum(axis=1)
        overlaps = self.index.overlaps(images, Ragged.from_lengths(captions[counted], lengths))
        return self.cider(images, lengths, overlaps).astype(np.float32)
