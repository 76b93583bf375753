"""What G and D minimise."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from rlcap.models.tokens import token_mask
from rlcap.rl.corpus import HumanCaptions

_CLIP = 0.2  # how far PPO lets a token's probability move on one batch of samples


class Samples(NamedTuple):
    captions: Tensor  # [B, K, T]
    advantages: Tensor  # [B, K, T]


class TrainBatch(NamedTuple):
    """Captions for G to learn from, and each token's weight in the two losses [B, K, T]."""

    captions: Tensor
    imitation: Tensor
    advantages: Tensor


def lesson(human: HumanCaptions | None, samples: Samples | None, weight: float = 1) -> TrainBatch:
    """`weight` times the likelihood loss of human captions, plus the policy's loss on samples.

    Both are means over real positions: the end token counts, and nothing after it does.
    """
    parts = []
    if human:
        real = token_mask(human.captions) & human.present[..., None]
        parts.append((human.captions, weight * real / real.sum(), torch.zeros(real.shape)))
    if samples:
        real = token_mask(samples.captions)
        parts.append((samples.captions, torch.zeros(real.shape), samples.advantages / real.sum()))
    return TrainBatch(*(torch.cat(tensors, dim=1) for tensors in zip(*parts, strict=True)))


def generator_loss(
    lesson: TrainBatch, likelihood: Tensor, policy: Tensor, first_policy: Tensor | None = None
) -> Tensor:
    """The loss, from the log-probabilities that G gives the lesson's tokens.

    `first_policy` holds those of the first pass over the same samples. That makes the update
    PPO's: a token whose probability has moved far enough its advantage's way gives no gradient.
    """
    gains = lesson.advantages * policy
    if first_policy is not None:
        ratios = (policy - first_policy).exp()
        clipped = ratios.clamp(1 - _CLIP, 1 + _CLIP)
        gains = torch.minimum(lesson.advantages * ratios, lesson.advantages * clipped)
    return -(lesson.imitation * likelihood + gains).sum()


class DiscriminatorLogits(NamedTuple):
    """D's logits on a batch."""

    human: Tensor  # [B, K, B] each human caption against each of the images
    present: Tensor  # [B, K] which human captions count
    generated: Tensor  # [B] a sampled caption against its own image

    def own(self) -> Tensor:
        return self.human.diagonal(dim1=0, dim2=2).T

    def mismatched(self) -> Tensor:
        """True where `human` has a caption that counts, against another image."""
        images = torch.arange(len(self.human), device=self.human.device)
        return self.present[..., None] & (images[:, None, None] != images)

    def accuracies(self) -> dict[str, Tensor]:
        return {
            "real": masked_mean(self.own() > 0, self.present),
            "generated": (self.generated <= 0).float().mean(),
            "mismatched": masked_mean(self.human <= 0, self.mismatched()),
        }


def discriminator_loss(verdicts: DiscriminatorLogits, sees_image: bool) -> Tensor:
    """Binary cross-entropy on human and generated captions.

    A D that sees the image must also reject each human caption for the batch's other images, and
    above all for the one that it fits best, and pick out the caption's own image among them.
    """
    human, present, generated = verdicts
    accept, reject = masked_mean(F.softplus(-verdicts.own()), present), F.softplus(generated).mean()
    if not sees_image:
        return accept + reject
    mismatched = verdicts.mismatched()
    doubts = F.softplus(human) * mismatched
    wrong = masked_mean(doubts, mismatched) + masked_mean(doubts.amax(dim=2), present)
    contrast = masked_mean(human.logsumexp(dim=2) - verdicts.own(), present)
    return accept + reject / 2 + wrong / 4 + contrast


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean where `mask` is True, and 0 if it never is."""
    return (values * mask).sum() / mask.sum().clamp(min=1)
