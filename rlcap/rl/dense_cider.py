"""The CIDEr-D reward for a GPU, which compares every pair of positions and so needs no sorting."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rlcap.metrics.cider import SCALE, SIGMA, CiderReward
from rlcap.metrics.ngrams import HALF, ORDERS
from rlcap.models.tokens import token_mask
from rlcap.runtime.cuda_graphs import CudaGraphed

_COMPARISONS_AT_ONCE = 2**27
_NO_WORD, _NO_REFERENCE_WORD = -1, -2  # two kinds of padding, which match no word


class DenseCider:
    """A copy of a `CiderReward` on a device. It takes and returns tensors."""

    def __init__(self, reward: CiderReward, device: torch.device) -> None:
        def copy(values: np.ndarray) -> Tensor:
            return torch.tensor(values, device=device)

        index, references = reward.index, reward.references
        self._words, self._starts = copy(references.values), copy(references.offsets)
        self._first_references, self._pairs = copy(index.image_offsets), [*map(copy, index.pairs)]
        self._squared_idfs = [copy(each).float() for each in reward.cider.squared_idfs]
        self._inverse_norms = copy(np.column_stack(reward.cider.inverse_norms)).float()
        self._most_references, self._longest = int(index.sizes.max()), int(index.lengths.max())
        self._graphed_score = CudaGraphed(self._score, max_graphs=16)

    def __call__(self, images: Tensor, captions: Tensor) -> Tensor:
        length, scores = captions.shape[1], []
        for_a_row = (1 + self._most_references) * length * max(length, self._longest)
        for part in torch.column_stack([images, captions]).split(
            max(1, _COMPARISONS_AT_ONCE // for_a_row)
        ):
            spare = (1 << (len(part) - 1).bit_length()) - len(part)  # so that few shapes occur
            scores.append(self._graphed_score(F.pad(part, (0, 0, 0, spare)))[: len(part)].clone())
        return torch.cat(scores)

    def _score(self, rows: Tensor) -> Tensor:
        """Each row is an image's number and then a caption."""
        images, mask = rows[:, :1], token_mask(rows[:, 1:])
        length, width = mask.shape[1], max(mask.shape[1], self._longest)
        words = F.pad(
            rows[:, 1:].where(mask, _NO_WORD), (0, width + ORDERS - length), value=_NO_WORD
        )
        first, after = self._first_references[images], self._first_references[images + 1]
        wanted = first + torch.arange(self._most_references, device=rows.device)
        references = wanted.minimum(after - 1)  # [R, K], with repeats that do not count
        starts, ends = self._starts[references], self._starts[references + 1]
        places = starts[..., None] + torch.arange(words.shape[1], device=rows.device)
        theirs = self._words[places.clamp(max=len(self._words) - 1)]
        theirs = theirs.where(places < ends[..., None], _NO_REFERENCE_WORD)

        # How often the n-gram at each position occurs in the caption, and in each reference.
        both = torch.cat([words[:, None], theirs], dim=1)
        equal = words[:, None, : length + ORDERS, None] == both[:, :, None, :]
        same, grams = equal[..., :length, :width], torch.zeros_like(words[:, :length])
        counts, weights = [], []
        for order, (known, squared_idfs) in enumerate(
            zip(self._pairs, self._squared_idfs, strict=True)
        ):
            same = same & equal[..., order : order + length, order : order + width]
            counts.append(same.sum(dim=3, dtype=torch.float32))
            last = words[:, order : order + length]
            pairs = grams << HALF | last
            ranks = torch.searchsorted(known, pairs)
            grams = ranks.where(known[ranks] == pairs, len(known) - 1)
            weights.append(squared_idfs[grams] * (last != _NO_WORD))
        all_counts, weight = torch.stack(counts, dim=2), torch.stack(weights, dim=1)[:, None]
        own, shared = all_counts[:, :1].clamp(min=1), all_counts[:, 1:]  # [R, 1 or K, orders, T]

        # An n-gram that occurs `own` times is met at as many positions.
        products = (own.minimum(shared) * shared * weight / own).sum(dim=3)
        inverse_norms = (own * weight).sum(dim=3).rsqrt().nan_to_num(posinf=0)
        cosines = (products * inverse_norms * self._inverse_norms[references]).mean(dim=2)
        gaps = mask.sum(dim=1, keepdim=True) - (ends - starts)
        scores = cosines * (gaps.square() / (-2 * SIGMA**2)).exp() * (wanted < after)
        return SCALE * (scores / (after - first)).sum(dim=1)
