import pytest
import torch

from rlcap.data.vocabulary import END
from rlcap.models.generator import Generator
from rlcap.models.layers import Dropout, round_size
from tests.small import (
    GRID,
    LENGTH,
    VECTOR,
    WORDS,
    padded,
    plain_logits,
    plain_policy,
    random_features,
    small_generator,
    unpadded,
)

SHAPES = pytest.mark.parametrize(("heads", "layers"), [(0, 1), (2, 1), (2, 3)])
IMAGES = torch.tensor([0, 0, 0, 2, 3, 3])
CAPTIONS = padded([2, 3], [4, 4, 2, 3], [], [1, 2, 3], [3], [2, 2, 2, 2])


@SHAPES
def test_teacher_forcing_matches_one_prefix_at_a_time(heads, layers):
    generator, features = small_generator(heads=heads, layers=layers), random_features(4)
    expected = [
        plain_logits(generator, features, image, unpadded(row)[:position])
        for image, row in zip(IMAGES, CAPTIONS, strict=True)
        for position in range(len(unpadded(row)))
    ]
    torch.testing.assert_close(generator(features, IMAGES, CAPTIONS), torch.stack(expected))


@SHAPES
def test_steps_match_one_prefix_at_a_time(heads, layers):
    generator, features = small_generator(heads=heads, layers=layers), random_features(4)
    context = generator.see(features)
    tokens, state = torch.full_like(IMAGES, END), generator.first_state(context, IMAGES)
    for position in range(LENGTH):
        logits, state = generator.step(context, IMAGES, tokens, state)
        expected = [
            plain_policy(generator, features, image, row[:position].tolist())
            for image, row in zip(IMAGES, CAPTIONS, strict=True)
        ]
        torch.testing.assert_close(logits.log_softmax(dim=1), torch.stack(expected))
        tokens = CAPTIONS[:, position]


def test_a_generator_with_more_words_inherits_the_old_words_logits():
    parent, features = small_generator(), random_features(4)
    sizes = {"embedding": 8, "hidden": 12, "layers": 1, "attention_heads": 2}
    child = Generator(WORDS + 3, VECTOR, GRID, max_length=LENGTH, dropout=0, **sizes)
    child.inherit(parent)
    logits = child(features, IMAGES, CAPTIONS)
    torch.testing.assert_close(logits[:, :WORDS], parent(features, IMAGES, CAPTIONS))


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_and_keeps_the_mean(share):
    torch.manual_seed(0)
    dropped = Dropout(share)(torch.ones(1001, 203))
    assert (dropped == 0).float().mean() == pytest.approx(share, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.02)


def test_round_sizes_are_few_and_close():
    assert len({round_size(size) for size in range(1, 20_000)}) < 80
    assert all(size <= round_size(size) <= max(size + 7, size * 1.125) for size in range(20_000))
