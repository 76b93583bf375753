"""The losses of G and D."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from rlcap.generators.interface import LogProbs
from rlcap.models.layers import round_size
from rlcap.models.tokens import token_mask
from rlcap.rl.corpus import HumanCaptions

_CLIP_RANGE = 0.2  # PPO's epsilon


class Samples(NamedTuple):
    captions: Tensor  # [B, K, T]
    log_probs: Tensor  # [B, K, T] under the weights that sampled them
    advantages: Tensor  # [B, K, T]


class TrainBatch(NamedTuple):
    """Captions for G to learn from, with each token's weight in the two losses. All [B, K, T]."""

    captions: Tensor
    nll_weights: Tensor
    old_log_probs: Tensor
    advantages: Tensor

    def trimmed(self) -> TrainBatch:
        """With T cut to the longest caption, rounded up so that few sizes occur."""
        length = round_size(int(token_mask(self.captions).sum(dim=2).max()))
        return TrainBatch(*(each[:, :, :length] for each in self))


def make_train_batch(
    human: HumanCaptions | None, samples: Samples | None, nll_weight: float = 1
) -> TrainBatch:
    """For `nll_weight` times the NLL of the human captions, plus the samples' policy loss.

    Each is a mean over tokens, including the end token. The weights already hold that division, so
    the losses of a batch's parts add up to the loss of the whole.
    """
    parts = []
    if human:
        mask = token_mask(human.captions) & human.mask[..., None]
        zeros = torch.zeros(mask.shape)
        parts.append((human.captions, nll_weight * mask / mask.sum(), zeros, zeros))
    if samples:
        mask = token_mask(samples.captions)
        weights = samples.advantages / mask.sum()
        parts.append((samples.captions, torch.zeros(mask.shape), samples.log_probs, weights))
    return TrainBatch(*(torch.cat(tensors, dim=1) for tensors in zip(*parts, strict=True)))


def generator_loss(batch: TrainBatch, log_probs: LogProbs) -> tuple[Tensor, Tensor]:
    """The NLL plus PPO's clipped policy loss, and the mask [B, K, T] of the clipped tokens.

    Each token's importance ratio corrects for the updates since it was sampled. With none, the
    ratio is 1 and the gradient is REINFORCE's.
    """
    ratios = (log_probs.policy - batch.old_log_probs).exp()
    plain = batch.advantages * ratios
    clipped = batch.advantages * ratios.clamp(1 - _CLIP_RANGE, 1 + _CLIP_RANGE)
    is_clipped = clipped < plain
    objective = clipped.where(is_clipped, plain)
    return -(batch.nll_weights * log_probs.likelihood + objective).sum(), is_clipped


class DiscriminatorLogits(NamedTuple):
    human: Tensor  # [B, K, B] each human caption, paired with each image of the batch
    mask: Tensor  # [B, K] which human captions count
    generated: Tensor  # [B] a sampled caption, paired with its own image

    def matched(self) -> Tensor:
        """The logits [B, K] of the human captions with their own image."""
        return self.human.diagonal(dim1=0, dim2=2).T

    def mismatch_mask(self) -> Tensor:
        """[B, K, B], True where a caption that counts is paired with another image."""
        images = torch.arange(len(self.human), device=self.human.device)
        return self.mask[..., None] & (images[:, None, None] != images)

    def accuracies(self) -> dict[str, Tensor]:
        return {
            "real": masked_mean(self.matched() > 0, self.mask),
            "generated": (self.generated <= 0).float().mean(),
            "mismatched": masked_mean(self.human <= 0, self.mismatch_mask()),
        }


def discriminator_loss(logits: DiscriminatorLogits, sees_image: bool) -> Tensor:
    """Binary cross-entropy on human and generated captions.

    A D that sees the image has three more terms: cross-entropy on all mismatched pairs, the same on
    each caption's hardest mismatch, and a contrastive loss over the batch's images.
    """
    human, mask, generated = logits
    real_loss = masked_mean(F.softplus(-logits.matched()), mask)
    generated_loss = F.softplus(generated).mean()
    if not sees_image:
        return real_loss + generated_loss
    mismatched = logits.mismatch_mask()
    pair_losses = F.softplus(human) * mismatched
    mismatch_loss = masked_mean(pair_losses, mismatched) + masked_mean(pair_losses.amax(2), mask)
    contrastive_loss = masked_mean(human.logsumexp(dim=2) - logits.matched(), mask)
    return real_loss + generated_loss / 2 + mismatch_loss / 4 + contrastive_loss


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean where `mask` is True, or 0 if it never is."""
    return (values * mask).sum() / mask.sum().clamp(min=1)
