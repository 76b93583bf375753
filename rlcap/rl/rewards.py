"""The environment's reward: D's belief that a person wrote the caption, mixed with others."""

from collections.abc import Sequence
from functools import reduce
from operator import add

import numpy as np
import torch
from torch import Tensor

from rlcap.metrics.cider import CiderReward
from rlcap.models.discriminator import Discriminator
from rlcap.runtime.devices import rows_at_once
from rlcap_envs import Reward

_WORTH_A_GPU = 2000  # rows to sort


def discriminator_reward(discriminator: Discriminator, vectors: Tensor) -> Reward:
    """D's probability, for captions of the images whose vectors [B, F] are given."""

    @torch.no_grad()
    def reward(images: Tensor, captions: Tensor) -> Tensor:
        discriminator.eval()
        logits = torch.empty(len(images), device=images.device)
        for start in range(0, len(images), size := rows_at_once(images.device) // 2):
            rows = slice(start, start + size)
            own, places = images[rows].unique(return_inverse=True)
            of_each = discriminator(captions[rows], vectors[own])
            logits[rows] = of_each.gather(1, places[:, None])[:, 0]
        return logits.sigmoid()

    return reward


def cider_reward(cider: CiderReward, dataset_rows: np.ndarray) -> Reward:
    """CIDEr-D, for captions of the training images `dataset_rows` [B]."""

    def reward(images: Tensor, captions: Tensor) -> Tensor:
        scores = cider(dataset_rows[images.cpu().numpy()], captions.cpu().numpy())
        return torch.from_numpy(scores).to(images.device)

    return reward


def weighted_sum(terms: Sequence[tuple[float, Reward]]) -> Reward:
    """Adds up rewards, and asks them about each distinct image and caption only once."""

    def reward(images: Tensor, captions: Tensor) -> Tensor:
        first, copies = _distinct(torch.column_stack([images, captions]).int())
        images, captions = images[first], captions[first]
        return reduce(add, (weight * term(images, captions) for weight, term in terms))[copies]

    return reward


def _distinct(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The place of one of each distinct row, and which of those each row equals."""
    if rows.is_cpu or len(rows) < _WORTH_A_GPU:
        as_bytes = rows.cpu().numpy().view(f"V{rows[0].nbytes}")[:, 0]  # far faster to sort
        _, first, copies = np.unique(as_bytes, return_index=True, return_inverse=True)
        return torch.from_numpy(first), torch.from_numpy(copies)
    distinct, kinds = rows.unique(dim=0, return_inverse=True)
    places = torch.arange(len(rows), device=rows.device)
    return places.new_empty(len(distinct)).scatter_(0, kinds, places), kinds
