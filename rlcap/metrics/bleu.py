"""BLEU-1..4 (Papineni et al. 2002) with the closest reference length, as in pycocoevalcap."""

import numpy as np

from rlcap.metrics.ngrams import ORDERS, NgramIndex, Overlap

# pycocoevalcap's epsilons against 0 / 0. They affect the scores of single captions.
_TINY = 1e-15
_SMALL = 1e-9


def bleu_counts(index: NgramIndex, lengths: np.ndarray, overlaps: list[Overlap]) -> np.ndarray:
    """[I, 9] counts that can be summed over images. Image i's candidate has `lengths[i]` words.

    The columns are the matched n-grams of each order, all n-grams of each order, and the length
    of the reference that is closest to the candidate's.
    """
    matched = [_matched(overlap, len(lengths)) for overlap in overlaps]
    totals = [np.maximum(lengths - order, 0) for order in range(ORDERS)]
    return np.column_stack([*matched, *totals, _closest_lengths(index, lengths)])


def bleu(counts: np.ndarray) -> np.ndarray:
    """[..., 9] counts of one image, or summed over many -> [..., 4] scores."""
    matched, totals, reference_length = np.split(counts, [ORDERS, 2 * ORDERS], axis=-1)
    precisions = np.cumprod((matched + _TINY) / (totals + _SMALL), axis=-1)
    length_ratio = (reference_length + _SMALL) / (totals[..., :1] + _TINY)
    return precisions ** (1 / np.arange(1, ORDERS + 1)) * np.exp(np.minimum(1 - length_ratio, 0))


def _matched(overlap: Overlap, images: int) -> np.ndarray:
    """Clipped matches: an n-gram counts at most as often as it occurs in any one reference."""
    candidates = overlap.candidates
    max_counts = np.zeros(len(candidates.counts), overlap.counts.dtype)
    np.maximum.at(max_counts, overlap.entries, overlap.counts)
    return np.bincount(candidates.rows, np.minimum(candidates.counts, max_counts), minlength=images)


def _closest_lengths(index: NgramIndex, lengths: np.ndarray) -> np.ndarray:
    gaps = index.lengths - np.repeat(lengths, index.sizes)
    # Ranks gaps as 0, -1, 1, -2, 2...: the shorter reference wins a tie.
    ranks = np.minimum.reduceat(2 * np.abs(gaps) + (gaps > 0), index.image_offsets[:-1])
    return lengths + np.where(ranks % 2, ranks // 2, -(ranks // 2))
