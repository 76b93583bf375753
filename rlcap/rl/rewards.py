"""The environment's reward: D's belief that a person wrote the caption, mixed with others."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rlcap.metrics.cider import CiderReward
from rlcap.models.discriminator import Discriminator
from rlcap.models.hardware import rows_at_once
from rlcap_envs import Reward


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
        pairs = torch.column_stack([images, captions]).int().cpu().numpy()
        as_bytes = pairs.view(f"V{pairs[0].nbytes}")[:, 0]  # far faster to sort than rows
        _, first, copies = np.unique(as_bytes, return_index=True, return_inverse=True)
        earned = [weight * term(images[first], captions[first]) for weight, term in terms]
        return torch.stack(earned).sum(dim=0)[copies]

    return reward
