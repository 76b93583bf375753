"""Advantage estimators: from rollouts and their rewards [B, K] to advantages [B, K, T]."""

from collections.abc import Callable

from torch import Tensor

from rlcap.models.tokens import token_mask
from rlcap.rl.rollouts import Rollouts


def monte_carlo(rollouts: Rollouts, rewards: Tensor, completions: int) -> Tensor:
    """SeqGAN's estimator: the value of the prefix that ends with the token."""
    return rollouts.prefix_values(completions)


def monte_carlo_baseline(rollouts: Rollouts, rewards: Tensor, completions: int) -> Tensor:
    """That value, less the value of the prefix before the token."""
    return rollouts.prefix_values(completions, shortest=0).diff(dim=2)


def self_critical(rollouts: Rollouts, rewards: Tensor, completions: int) -> Tensor:
    """A caption's reward less that of the greedy caption (Rennie et al. 2017)."""
    return (rewards - rollouts.greedy_rewards())[..., None]


def leave_one_out(rollouts: Rollouts, rewards: Tensor, completions: int) -> Tensor:
    """A caption's reward less the mean reward of its image's other captions."""
    others = (rewards.sum(dim=1, keepdim=True) - rewards) / (rewards.shape[1] - 1)
    return (rewards - others)[..., None]


ESTIMATORS: dict[str, Callable[[Rollouts, Tensor, int], Tensor]] = {
    "monte_carlo": monte_carlo,
    "monte_carlo_baseline": monte_carlo_baseline,
    "self_critical": self_critical,
    "leave_one_out": leave_one_out,
    "ppo": leave_one_out,  # PPO differs only in the update
}


def advantages(name: str, rollouts: Rollouts, rewards: Tensor, completions: int) -> Tensor:
    """The named estimator's advantages, with zero after a caption's end."""
    return token_mask(rollouts.captions) * ESTIMATORS[name](rollouts, rewards, completions)


def center_over_batch(name: str, captions: Tensor, advantages: Tensor) -> Tensor:
    """Subtracts the whole batch's mean from `self_critical`'s advantages. Others stay as they are.

    Most samples are worse than the greedy caption. That offset adds only noise to the gradient.
    """
    if name != "self_critical":
        return advantages
    return token_mask(captions) * (advantages - advantages[:, :, 0].mean())


def kl_advantages(log_ratios: Tensor) -> Tensor:
    """Advantages whose policy gradient lowers a caption's KL divergence from a reference model.

    `log_ratios` [B, K, T] are the tokens' log-probabilities less the reference's, and zero after a
    caption's end. A token answers for its own ratio and for those that follow it.
    """
    return -log_ratios.flip(2).cumsum(dim=2).flip(2)
