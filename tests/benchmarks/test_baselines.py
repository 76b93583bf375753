"""Speed buys no other answer: each fast path against the baseline that it is timed against."""

from collections import Counter

import numpy as np
import pytest
import torch

from benchmarks.baselines import captioning, seqgan
from benchmarks.baselines.cider import DictionaryCider
from rlcap.generators.decoding import Decoder
from rlcap.generators.options import DecodingOptions
from rlcap.metrics.cider import CiderReward
from rlcap.rl.corpus import HumanCaptions
from rlcap.rl.losses import make_train_batch
from rlcap.rl.rewards import discriminator_reward, weighted_sum
from rlcap.rl.rollouts import RolloutSampler
from rlcap.runtime.rng import fold_in
from rlcap.training.generator_trainer import GeneratorTrainer
from tests.small import (
    LENGTH,
    WORDS,
    random_features,
    small_discriminator,
    small_generator,
    unpadded,
)

pytestmark = pytest.mark.usefixtures("layout")
FEATURES, KEYS = random_features(6), fold_in(1, torch.arange(6))


def wordy_generator(seed=0):
    generator = small_generator(seed, heads=0, word_match=False)
    generator.word_bias.data[0] -= 4
    return generator


def test_the_samplers_draw_from_one_distribution():
    generator, draws = wordy_generator(), 5000
    ours = RolloutSampler(generator).roll_out(FEATURES, None, KEYS, draws).captions
    theirs = captioning.sample(generator, FEATURES.vectors, draws)[0].view_as(ours)
    for first, second in zip(ours[:2], theirs, strict=False):
        seen, plain = Counter(map(unpadded, first)), Counter(map(unpadded, second))
        assert all(abs(seen[c] - plain[c]) <= 4.5 * n**0.5 for c, n in (seen + plain).items())


def test_token_values_agree():
    generator, discriminator = wordy_generator(), small_discriminator(sees_image=False)
    discriminator.wording.weight.data *= 100
    logits = discriminator(torch.randint(WORDS, (100, LENGTH)), FEATURES.vectors)
    discriminator.wording.bias.data -= logits.median()
    reward = weighted_sum([(1, discriminator_reward(discriminator, FEATURES.vectors))])
    rollouts = RolloutSampler(generator).roll_out(FEATURES, reward, KEYS, 1)
    copies = (part.repeat(2000, 1) for part in (FEATURES.vectors, rollouts.captions[:, 0]))
    plain = (
        seqgan.token_values(generator, discriminator, *copies, 2).view(2000, 6, LENGTH).mean(dim=0)
    )
    assert plain.std() > 0.1
    torch.testing.assert_close(rollouts.prefix_values(4000)[:, 0], plain, atol=0.04, rtol=0)


def test_the_likelihood_loss_and_its_gradient_agree():
    generator, captions = wordy_generator(), torch.randint(WORDS, (6, 5, LENGTH))
    own = make_train_batch(HumanCaptions(captions, torch.ones(6, 5).bool()), None)
    plain = captioning.likelihood_loss(generator, FEATURES.vectors, captions)
    weights = [*generator.parameters()]
    plain.backward()
    torch.nn.utils.clip_grad_norm_(weights, 1)
    expected = [each.grad for each in weights]
    ours = GeneratorTrainer(generator, torch.float32, 1, 1, 0).update(FEATURES, own)
    torch.testing.assert_close((ours, [each.grad for each in weights]), (plain, expected))


@pytest.mark.parametrize("seed", range(3))
def test_beam_searches_agree(seed):
    generator = wordy_generator(seed)
    ours = Decoder(generator, None, generator.tokenizer, DecodingOptions(beam=3)).ranked_tokens(
        FEATURES
    )
    plain = captioning.beam_search(generator, FEATURES.vectors, 3)
    assert [list(unpadded(torch.tensor(own[0]))) for own in ours] == plain


def test_rewards_agree():
    rng = np.random.default_rng(0)
    references, captions = rng.integers(2, 9, (4, 3, 5)), rng.integers(0, 9, (40, 6))
    plain = DictionaryCider([[[*row, 0] for row in own] for own in references.tolist()])
    ours = CiderReward(references.flatten(), np.arange(0, 61, 5), np.arange(0, 13, 3))
    expected = [plain(row % 4, caption) for row, caption in enumerate(captions.tolist())]
    assert ours(np.arange(40) % 4, captions) == pytest.approx(expected, abs=1e-6)
