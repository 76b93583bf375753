"""Consensus decoding: minimum Bayes risk, with CIDEr-D against G's own samples."""

import numpy as np
import torch
from torch import Tensor

from rlcap.data.vocabulary import END
from rlcap.metrics.cider import Cider
from rlcap.metrics.ngrams import NgramIndex
from rlcap.metrics.ragged import Ragged


def agreement(candidates: Tensor, samples: Tensor) -> Tensor:
    """The CIDEr-D [B, K] of each image's candidates [B, K, T] against its samples [B, S, T].

    Both are word ids. There is no idf, so a score does not depend on the rest of the batch.
    """
    count, per_image = candidates.shape[:2]
    index = NgramIndex(_words(samples), np.arange(count + 1) * samples.shape[1])
    images, words = np.arange(count).repeat(per_image), _words(candidates)
    scores = Cider(index, idf=False)(images, words.lengths, index.overlaps(images, words))
    return torch.from_numpy(scores).float().view(count, per_image).to(candidates.device)


def _words(captions: Tensor) -> Ragged:
    rows = captions.flatten(0, 1).cpu().numpy()
    is_word = (rows == END).cumsum(axis=1) == 0
    return Ragged.from_lengths(rows[is_word], is_word.sum(axis=1))
