"""Estimators: the advantage of each sampled token [B, K, T], zero after its caption's end."""

import torch.nn.functional as F
from torch import Tensor

from rlcap.models.captions import real_positions
from rlcap.rl.rollouts import Rollouts


def monte_carlo(rollouts: Rollouts, rewards: Tensor, completions: int) -> Tensor:
    """SeqGAN's: the value of the prefix that a token ends. The last one gets the reward itself."""
    real = real_positions(rollouts.captions)
    last = real & ~F.pad(real[..., 1:], (0, 1))
    return rollouts.prefix_values(completions) + last * rewards[..., None]


def leave_one_out(rollouts: Rollouts, rewards: Tensor) -> Tensor:
    """A caption's reward [B, K] less the mean reward of its image's other captions."""
    others = (rewards.sum(dim=1, keepdim=True) - rewards) / (rewards.shape[1] - 1)
    return real_positions(rollouts.captions) * (rewards - others)[..., None]
