"""Consensus decoding: how well a caption agrees with the others that G might have written."""

import numpy as np
import torch
from torch import Tensor

from rlcap.data.vocabulary import END
from rlcap.metrics.cider import Cider
from rlcap.metrics.ngrams import NgramIndex
from rlcap.metrics.ragged import Ragged


def agreement(candidates: Tensor, samples: Tensor) -> Tensor:
    """The CIDEr-D [B, K] of each image's candidates [B, K, T] against its samples [B, S, T].

    Every n-gram weighs the same, so that a caption never depends on the rest of the batch.
    """
    count, each = candidates.shape[:2]
    index = NgramIndex(_words(samples), np.arange(count + 1) * samples.shape[1])
    images, words = np.arange(count).repeat(each), _words(candidates)
    scores = Cider(index, idf=False)(images, words.lengths, index.overlaps(images, words))
    return torch.from_numpy(scores).float().view(count, each).to(candidates.device)


def _words(captions: Tensor) -> Ragged:
    rows = captions.flatten(0, 1).cpu().numpy()
    is_word = (rows == END).cumsum(axis=1) == 0
    return Ragged.from_lengths(rows[is_word], is_word.sum(axis=1))
