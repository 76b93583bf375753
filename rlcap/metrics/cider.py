"""CIDEr-D (Vedantam et al. 2015) as a metric, which pycocoevalcap calls CIDEr, and as a reward."""

import numpy as np

from rlcap.data.vocabulary import END
from rlcap.metrics.ngrams import ORDERS, Counts, NgramIndex, Overlap
from rlcap.metrics.ragged import Ragged

_SIGMA = 6.0  # of the Gaussian penalty on a difference in length
_SCALE = 10.0


class Cider:
    """Scores candidates with the document frequencies of the index's references.

    Without `idf`, every n-gram weighs the same.
    """

    def __init__(self, index: NgramIndex, idf: bool = True) -> None:
        self._index = index
        self._squared_idfs = []
        self._inverse_norms = []
        for postings in index.postings:
            weights = np.ones(postings.distinct)
            if idf:
                weights = np.log(len(index.sizes) / np.maximum(postings.document_frequencies(), 1))
            self._squared_idfs.append(weights**2)
            self._inverse_norms.append(
                _inverse_norms(postings.counts(), self._squared_idfs[-1], len(index.lengths))
            )

    def __call__(
        self, images: np.ndarray, lengths: np.ndarray, overlaps: list[Overlap]
    ) -> np.ndarray:
        """[R] scores of candidates with these images [R], lengths [R] and overlaps."""
        total = np.zeros(len(images))
        for overlap, squared_idf, inverse_norms in zip(
            overlaps, self._squared_idfs, self._inverse_norms, strict=True
        ):
            candidates, entries = overlap.candidates, overlap.entries
            rows = candidates.rows[entries]
            clipped = np.minimum(candidates.counts[entries], overlap.counts)
            products = clipped * overlap.counts * squared_idf[candidates.grams[entries]]
            gaps = lengths[rows] - self._index.lengths[overlap.references]
            products *= np.exp(gaps**2 / (-2 * _SIGMA**2)) * inverse_norms[overlap.references]
            sums = np.bincount(rows, products, minlength=len(images))
            total += sums * _inverse_norms(candidates, squared_idf, len(images))
        return _SCALE * total / (ORDERS * self._index.sizes[images])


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
        self, tokens: np.ndarray, caption_offsets: np.ndarray, image_offsets: np.ndarray
    ) -> None:
        ended = np.insert(tokens.astype(np.int32), caption_offsets[1:].astype(np.int64), END)
        references = Ragged.from_lengths(ended, np.diff(caption_offsets) + 1)
        self._index = NgramIndex(references, image_offsets.astype(np.int64))
        self._cider = Cider(self._index)

    def __call__(self, images: np.ndarray, captions: np.ndarray) -> np.ndarray:
        """[R] rewards of captions [R, T] for images [R]. A row ends with its first end token."""
        images = images.astype(np.int64)
        is_end = captions == END
        counted = np.cumsum(is_end, axis=1) == is_end
        lengths = counted.sum(axis=1)
        overlaps = self._index.overlaps(images, Ragged.from_lengths(captions[counted], lengths))
        return self._cider(images, lengths, overlaps).astype(np.float32)
