import itertools

import pytest
import torch

from rlcap.data.vocabulary import UNKNOWN
from rlcap.generators.lstm.generator import LSTMGenerator
from rlcap.models.layers import Dropout, round_size
from rlcap.runtime.rng import fold_in
from tests.small import (
    GRID,
    LENGTH,
    VECTOR,
    VOCABULARY,
    WORDS,
    padded,
    plain_logits,
    plain_policy,
    random_features,
    small_generator,
    unpadded,
)

SHAPES = pytest.mark.parametrize(
    "shape", [{}, {"layers": 3}, {"word_match": False}, {"heads": 0, "word_match": False}], ids=str
)
# Captions of an image that share a beginning, that repeat, and that differ at once.
CAPTIONS = padded([2, 3], [2, 3, 2, 3], [], [1, 2, 3], [3], [3], [2, 3], [2, 4], [2, 4, 4])
CAPTIONS = CAPTIONS.view(3, 3, LENGTH)


@SHAPES
@pytest.mark.usefixtures("layout")
def test_teacher_forcing_and_its_gradients_match_one_prefix_at_a_time(shape):
    generator, features = small_generator(**shape), random_features(3)
    plain = torch.zeros(2, *CAPTIONS.shape)
    for image, row in itertools.product(range(3), range(3)):
        for position, token in enumerate(caption := unpadded(CAPTIONS[image, row])):
            logits = plain_logits(generator, features, image, caption[:position])
            plain[0, image, row, position] = logits.log_softmax(dim=0)[token]
            if token != UNKNOWN:
                policy = plain_policy(generator, features, image, caption[:position])
                plain[1, image, row, position] = policy[token]
    likelihood, policy = generator.log_probs(features, CAPTIONS)
    weights = torch.randn(plain.shape)
    ours, theirs = (
        (each, torch.autograd.grad((weights * each).sum(), [*generator.parameters()]))
        for each in (torch.stack([likelihood, policy * (CAPTIONS != UNKNOWN)]), plain)
    )
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


@SHAPES
@pytest.mark.usefixtures("layout")
def test_steps_match_one_prefix_at_a_time(shape):
    generator, features = small_generator(**shape), random_features(4)
    images, captions = torch.tensor([3, 0, 0, 2, 3, 0]), CAPTIONS[:2].flatten(0, 1)
    logits, cache = generator.prefill(features)
    logits, parents = logits[images], images
    for position in range(LENGTH):
        expected = [
            plain_policy(generator, features, image, row[:position].tolist())
            for image, row in zip(images, captions, strict=True)
        ]
        torch.testing.assert_close(logits.log_softmax(dim=1)[:, :WORDS], torch.stack(expected))
        logits, cache = generator.step(cache, parents, captions[:, position], rows_per_image=3)
        parents = None


def test_a_generator_with_more_words_inherits_the_old_words_logits():
    parent, features = small_generator(word_match=False), random_features(4)
    sizes = {"embedding": 8, "hidden": 12, "layers": 1, "attention_heads": 2}
    child = LSTMGenerator(
        VOCABULARY.extended("abc"), VECTOR, GRID, max_length=LENGTH, dropout=0, **sizes
    )
    child.inherit(parent.state_dict())
    ours, theirs = (plain_logits(each, features, 1, (2, 3)) for each in (child, parent))
    torch.testing.assert_close(ours[:WORDS], theirs)


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_and_keeps_the_mean(share):
    torch.manual_seed(0)
    dropped = Dropout(share)(torch.ones(1001, 203))
    assert (dropped == 0).float().mean() == pytest.approx(share, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.02)


def test_round_sizes_are_few_and_close():
    assert len({round_size(size) for size in range(1, 20_000)}) < 80
    assert all(size <= round_size(size) <= max(size + 7, size * 1.125) for size in range(20_000))


@pytest.mark.usefixtures("layout")
def test_an_images_dropout_follows_its_key_and_not_its_batch():
    generator, features = small_generator(layers=2).train(), random_features(6)
    captions, keys = torch.randint(2, WORDS, (6, 3, LENGTH)), fold_in(0, torch.arange(6))
    whole, some = generator.log_probs(features, captions, keys)[0], torch.tensor([4, 1])
    torch.testing.assert_close(
        generator.log_probs(features.take(some), captions[some], keys[some])[0], whole[some]
    )
    assert (generator.log_probs(features, captions, keys + 1)[0] != whole).all()
