import pytest
import torch
import torch.nn.functional as F

from rlcap.rl.losses import Samples, discriminator_loss, generator_losses
from tests.small import (
    LENGTH,
    padded,
    plain_logits,
    plain_policy,
    random_features,
    small_discriminator,
    small_generator,
    unpadded,
)

OWNERS, REFERENCES = torch.tensor([0, 1, 1]), padded([2, 1], [3, 3, 4, 2], [4])
SAMPLED = padded([2], [4, 3, 2, 2], [], [3, 2]).view(2, 2, LENGTH)


def test_both_losses_and_their_gradients_match_a_sum_over_tokens():
    generator, features = small_generator(), random_features(2)
    advantages = torch.randn(SAMPLED.shape)
    likelihood = [
        -plain_logits(generator, features, image, caption[:position]).log_softmax(dim=0)[token]
        for image, caption in zip(OWNERS, map(unpadded, REFERENCES), strict=True)
        for position, token in enumerate(caption)
    ]
    policy = [
        -advantages[image, sample, position]
        * plain_policy(generator, features, image, caption[:position])[token]
        for image in range(2)
        for sample, caption in enumerate(map(unpadded, SAMPLED[image]))
        for position, token in enumerate(caption)
    ]
    losses = generator_losses(generator, features, OWNERS, REFERENCES, Samples(SAMPLED, advantages))
    for loss, terms in zip(losses, (likelihood, policy), strict=True):
        ours, plain = (
            (each, torch.autograd.grad(each, [*generator.parameters()], retain_graph=True))
            for each in (loss, torch.stack(terms).mean())
        )
        torch.testing.assert_close(ours, plain)


def test_the_end_token_gets_gradient_and_nothing_after_it_does():
    advantages = torch.ones(SAMPLED.shape, requires_grad=True)
    generator, samples = small_generator(), Samples(SAMPLED, advantages)
    nothing, loss = generator_losses(
        generator, random_features(2), OWNERS[:0], REFERENCES[:0], samples
    )
    loss.backward()
    assert nothing == 0
    assert (advantages.grad != 0).flatten(0, 1).int().tolist() == [
        [1, 1, 0, 0],
        [1, 1, 1, 1],
        [1, 0, 0, 0],
        [1, 1, 1, 0],
    ]


def test_a_text_discriminators_loss_is_binary_cross_entropy():
    discriminator, vectors = small_discriminator(sees_image=False), random_features(2).vectors
    human, generated = padded([2, 3], [4]), padded([3, 3, 3, 3], [])
    logits = discriminator(torch.cat([human, generated]), vectors)[:, 0]
    labels = torch.tensor([1.0, 1, 0, 0])
    loss, accuracy = discriminator_loss(discriminator, vectors, human, generated)
    torch.testing.assert_close(loss, 2 * F.binary_cross_entropy_with_logits(logits, labels))
    assert accuracy == ((logits > 0) == labels).float().mean()


@pytest.mark.parametrize("images", [1, 3])
def test_a_discriminator_learns_to_reject_generated_and_mismatched_captions(images):
    discriminator, vectors = small_discriminator(), random_features(images).vectors
    human, generated = padded([2, 3], [4], [3, 4])[:images], padded([2, 2], [4, 4], [3])[:images]
    optimizer = torch.optim.Adam(discriminator.parameters(), 0.02)
    for _ in range(150):
        optimizer.zero_grad()
        discriminator_loss(discriminator, vectors, human, generated)[0].backward()
        optimizer.step()
    assert torch.equal(discriminator(human, vectors) > 0, torch.eye(images, dtype=torch.bool))
    assert (discriminator(generated, vectors).diagonal() < 0).all()
