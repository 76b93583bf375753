import math

import pytest
import torch
import torch.nn.functional as F

from rlcap.generators.interface import LogProbs
from rlcap.models.tokens import token_mask
from rlcap.rl.corpus import HumanCaptions
from rlcap.rl.losses import (
    DiscriminatorLogits,
    Samples,
    discriminator_loss,
    generator_loss,
    make_train_batch,
)
from tests.small import LENGTH, padded

HUMAN = HumanCaptions(
    padded([2, 1], [2, 1], [3, 3, 4, 2], [4]).view(2, 2, LENGTH),
    torch.tensor([[True, False], [True, True]]),
)
SAMPLED = padded([2], [4, 3, 2, 2], [], [3, 2]).view(2, 2, LENGTH)


def test_the_loss_is_a_weighted_mean_over_human_tokens_plus_a_mean_over_sampled_ones():
    torch.manual_seed(0)
    (likelihood, policy), mask = torch.randn(2, 2, 4, LENGTH), token_mask(SAMPLED)
    advantages = torch.randn(SAMPLED.shape) * mask
    human = torch.cat([likelihood[0, 0, :3], likelihood[1, 0], likelihood[1, 1, :2]])
    expected = -0.25 * human.mean() - 1.1 * advantages[mask].mean()
    old_log_probs = policy[:, 2:] - math.log(1.1)
    both = make_train_batch(HUMAN, Samples(SAMPLED, old_log_probs, advantages), 0.25)
    assert torch.equal(both.captions, torch.cat([HUMAN.captions, SAMPLED], dim=1))
    torch.testing.assert_close(generator_loss(both, LogProbs(likelihood, policy))[0], expected)


def test_clipping_stops_the_gradient_of_a_token_that_has_moved_its_advantages_way():
    captions, advantages = padded([2, 2, 2, 2], [2, 2, 2, 2])[None], torch.ones(1, 2, LENGTH)
    advantages[0, 1] = -1
    ratios = torch.tensor([0.7, 1, 1.1, 1.3]).expand(1, 2, -1)
    policy = (ratios.log() - 2).requires_grad_()
    batch = make_train_batch(None, Samples(captions, torch.full_like(policy, -2), advantages))
    loss, is_clipped = generator_loss(batch, LogProbs(policy.detach(), policy))
    loss.backward()
    assert torch.equal(is_clipped, policy.grad == 0)
    expected = torch.tensor([[[-0.7, -1, -1.1, 0], [0, 1, 1.1, 1.3]]]) / 8
    torch.testing.assert_close(policy.grad, expected)


def test_a_text_discriminators_loss_is_binary_cross_entropy():
    human, generated = torch.tensor([[1.0, 9], [-2, 3]]), torch.tensor([0.5, -1])
    logits = DiscriminatorLogits(human[..., None].expand(-1, -1, 2), HUMAN.mask, generated)
    expected = F.binary_cross_entropy_with_logits(human[HUMAN.mask], torch.ones(3))
    expected += F.binary_cross_entropy_with_logits(generated, torch.zeros(2))
    torch.testing.assert_close(discriminator_loss(logits, sees_image=False), expected)
    shares = {name: share.item() for name, share in logits.accuracies().items()}
    assert shares == pytest.approx({"real": 2 / 3, "generated": 1 / 2, "mismatched": 1 / 3})
