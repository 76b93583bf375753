"""What G and D minimise."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from rlcap.data.vocabulary import UNKNOWN
from rlcap.models.captions import real_positions
from rlcap.models.discriminator import Discriminator
from rlcap.models.features import Features
from rlcap.models.generator import Generator


class Samples(NamedTuple):
    captions: Tensor  # [B, K, T]
    advantages: Tensor  # [B, K, T]


def generator_losses(
    generator: Generator,
    features: Features,
    owners: Tensor,
    references: Tensor,
    samples: Samples,
) -> tuple[Tensor, Tensor]:
    """The likelihood loss of human captions and the policy-gradient loss of G's, from one pass.

    `references` [R, T] belong to the images `owners` [R]. Either kind may be empty. Both losses
    are means over real positions: the end token counts, and nothing after it does.
    """
    count, each, _ = samples.captions.shape
    sampled_owners = torch.arange(count, device=owners.device).repeat_interleave(each)
    images, order = torch.cat([owners, sampled_owners]).sort(stable=True)
    captions = torch.cat([references, samples.captions.flatten(0, 1)])[order]
    advantages = F.pad(samples.advantages.flatten(0, 1), (0, 0, len(references), 0))[order]
    real = real_positions(captions)
    sampled = (order >= len(references))[:, None].expand_as(real)[real]  # [P]

    logits = generator(features, images, captions)
    logits[sampled, UNKNOWN] = -torch.inf  # as in the policy that drew the samples
    with torch.autocast(logits.device.type, enabled=False):  # spares a float32 copy of the logits
        surprise = F.cross_entropy(logits, captions[real], reduction="none").float()
    return masked_mean(surprise, ~sampled), masked_mean(advantages[real] * surprise, sampled)


def discriminator_loss(
    discriminator: Discriminator, vectors: Tensor, human: Tensor, generated: Tensor
) -> tuple[Tensor, Tensor]:
    """The loss and the accuracy on one human and one generated caption [B, T] for each image.

    A D that sees the image must also reject every human caption for the batch's other images,
    and pick out each caption's own image among them.
    """
    of_human, of_generated = discriminator(torch.cat([human, generated]), vectors).chunk(2)
    positive, negative = of_human.diagonal(), of_generated.diagonal()
    accuracy = torch.cat([positive > 0, negative <= 0]).float().mean()
    accept, reject = F.softplus(-positive).mean(), F.softplus(negative).mean()
    if not discriminator.sees_image:
        return accept + reject, accuracy
    own = torch.arange(len(vectors), device=vectors.device)
    mismatched = masked_mean(F.softplus(of_human), own[:, None] != own)
    return accept + (reject + mismatched) / 2 + F.cross_entropy(of_human, own), accuracy


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean where `mask` is True, and 0 if it never is."""
    return (values * mask).sum() / mask.sum().clamp(min=1)
