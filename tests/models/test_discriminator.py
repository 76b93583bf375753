import pytest
import torch
import torch.nn.functional as F

from tests.small import padded, random_features, small_discriminator, unpadded

CAPTIONS = padded([2, 3], [4, 4, 2, 3], [], [3, 2, 3], [3], [2, 3, 4], [4, 4, 2, 2])


def plain_reading(discriminator, caption):
    words = discriminator.embedding(torch.tensor(caption)).T  # [E, T]
    peaks = []
    for bank in discriminator.filters:
        kernel = bank.weight.unflatten(1, (-1, len(words))).mT  # [filters, E, width]
        windows = F.conv1d(F.pad(words, (kernel.shape[2] - 1, 0)), kernel, bank.bias)
        peaks.append(windows.relu().amax(dim=1))
    pooled = torch.cat(peaks)
    change, gate = discriminator.highway(pooled).chunk(2)
    return gate.sigmoid() * change.relu() + (1 - gate.sigmoid()) * pooled


@pytest.mark.usefixtures("layout")
def test_encodings_and_gradients_match_a_plain_convolution():
    discriminator = small_discriminator(sees_image=False)
    expected = torch.stack([plain_reading(discriminator, unpadded(row)) for row in CAPTIONS])
    weights = [discriminator.embedding.weight, *discriminator.filters.parameters()]
    ours, plain = (
        (each, torch.autograd.grad(each.square().sum(), weights))
        for each in (discriminator.encode(CAPTIONS), expected)
    )
    torch.testing.assert_close(ours, plain)


@pytest.mark.parametrize("sees_image", [False, True])
def test_padding_never_changes_a_score(sees_image):
    discriminator, vectors = small_discriminator(sees_image), random_features(2).vectors
    alone = discriminator(padded([2, 3], length=3), vectors)[0]
    among_longer = padded([2, 3], [2, 3, 0, 4, 4, 2], [4] * 9, length=12)
    torch.testing.assert_close(discriminator(among_longer, vectors)[:2], alone.expand(2, -1))


def test_the_end_token_counts():
    discriminator, vectors = small_discriminator(), random_features(1).vectors
    ended, cut = (discriminator(padded([2, 3], length=n), vectors) for n in (3, 2))
    assert not torch.allclose(ended, cut)


@pytest.mark.parametrize("sees_image", [False, True])
def test_the_image_matters_only_to_a_discriminator_that_sees_it(sees_image):
    first, second = small_discriminator(sees_image)(CAPTIONS, random_features(2).vectors).T
    assert torch.allclose(first, second) != sees_image
