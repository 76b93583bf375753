"""ROUGE-L (Lin 2004) from the best precision and the best recall, as in pycocoevalcap."""

import numpy as np
from rapidfuzz.distance import LCSseq
from rapidfuzz.process import cpdist

from rlcap.metrics.ragged import lengths_of, row_indices

_BETA = 1.2  # the weight of recall against precision


def rouge_l(
    candidates: list[list[str]], references: list[list[str]], image_offsets: np.ndarray
) -> np.ndarray:
    """[I] scores, for one candidate per image."""
    paired = [candidates[image] for image in row_indices(np.diff(image_offsets)).tolist()]
    lcs_lengths = cpdist(paired, references, scorer=LCSseq.similarity)

    def best_ratio(captions: list[list[str]]) -> np.ndarray:
        ratios = lcs_lengths / np.maximum(lengths_of(captions), 1)
        return np.maximum.reduceat(ratios, image_offsets[:-1])

    precision, recall = best_ratio(paired), best_ratio(references)
    return np.divide(
        (1 + _BETA**2) * precision * recall,
        recall + _BETA**2 * precision,
        out=np.zeros(len(candidates)),
        where=precision > 0,
    )
