"""The terms of the environment's reward, and their weighted sum."""

from collections.abc import Sequence
from functools import reduce
from operator import add

import numpy as np
import torch
from torch import Tensor

from rlcap.generators.interface import Tokenizer
from rlcap.generators.reranking import TextEncoder
from rlcap.metrics.cider import CiderReward
from rlcap.models.discriminator import Discriminator
from rlcap.models.features import directions
from rlcap.rl.dense_cider import DenseCider
from rlcap.runtime.devices import has_fixed_shapes, rows_at_once
from rlcap_envs import Reward

_MIN_ROWS_FOR_GPU_SORT = 2000


def discriminator_reward(discriminator: Discriminator, vectors: Tensor) -> Reward:
    """D's probability that a person wrote the caption. It takes word ids, and `vectors` [B, F]."""

    @torch.no_grad()
    def reward(images: Tensor, captions: Tensor) -> Tensor:
        discriminator.eval()
        logits = torch.empty(len(images), device=images.device)
        for start in range(0, len(images), size := rows_at_once(images.device) // 2):
            rows = slice(start, start + size)
            distinct, inverse = images[rows].unique(return_inverse=True)
            all_pairs = discriminator(captions[rows], vectors[distinct])
            logits[rows] = all_pairs.gather(1, inverse[:, None])[:, 0]
        return logits.sigmoid()

    return reward


def mean_direction(embeddings: np.ndarray) -> Tensor:
    """The mean [D] of some photos' unit embeddings."""
    return directions(torch.tensor(embeddings)).mean(dim=0)


def centered(embeddings: np.ndarray, center: Tensor) -> Tensor:
    """Photos' unit embeddings [B, D] as seen from `center` [D], scaled to unit length again."""
    return directions(directions(torch.tensor(embeddings)) - center)


def match_reward(encode: TextEncoder, tokenizer: Tokenizer, embeddings: Tensor) -> Reward:
    """The cosine of a caption with its image. It takes G's ids, and unit `embeddings` [B, D]."""

    def reward(images: Tensor, captions: Tensor) -> Tensor:
        return (encode(tokenizer.decode(captions.tolist())) * embeddings[images]).sum(dim=1)

    return reward


def cider_for(device: torch.device, cider: CiderReward) -> CiderReward | DenseCider:
    """The form of `cider` that scores captions on `device` more quickly."""
    return DenseCider(cider, device) if has_fixed_shapes(device) else cider


def cider_reward(cider: CiderReward | DenseCider, dataset_rows: np.ndarray) -> Reward:
    """CIDEr-D. It takes word ids, for the training images `dataset_rows` [B]."""

    def reward(images: Tensor, captions: Tensor) -> Tensor:
        if isinstance(cider, DenseCider):
            rows = torch.tensor(dataset_rows).to(images.device, torch.long, non_blocking=True)
            return cider(rows[images], captions)
        scores = cider(dataset_rows[images.cpu().numpy()], captions.cpu().numpy())
        return torch.from_numpy(scores).to(images.device)

    return reward


def weighted_sum(terms: Sequence[tuple[float, Reward]], reads_text: bool = False) -> Reward:
    """Adds up rewards. A caption that was sampled several times for an image is scored once.

    A GPU scores a few captions faster than the host finds the repeats among them, so it skips
    that search unless a term `reads_text`.
    """

    def total(images: Tensor, captions: Tensor) -> Tensor:
        return reduce(add, (weight * term(images, captions) for weight, term in terms))

    def reward(images: Tensor, captions: Tensor) -> Tensor:
        if images.is_cuda and len(images) < _MIN_ROWS_FOR_GPU_SORT and not reads_text:
            return total(images, captions)
        first, inverse = _distinct(torch.column_stack([images, captions]).int())
        return total(images[first], captions[first])[inverse]

    return reward


def _distinct(rows: Tensor) -> tuple[Tensor, Tensor]:
    """As `np.unique`: the index of one copy of each distinct row, and the inverse indices."""
    if rows.is_cpu or len(rows) < _MIN_ROWS_FOR_GPU_SORT:
        as_bytes = rows.cpu().numpy().view(f"V{rows[0].nbytes}")[:, 0]  # far faster to sort
        _, first, inverse = np.unique(as_bytes, return_index=True, return_inverse=True)
        return torch.from_numpy(first), torch.from_numpy(inverse)
    distinct, inverse = rows.unique(dim=0, return_inverse=True)
    indices = torch.arange(len(rows), device=rows.device)
    return indices.new_empty(len(distinct)).scatter_(0, inverse, indices), inverse
