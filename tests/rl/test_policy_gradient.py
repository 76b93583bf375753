"""The learner's gradient against the exact one, on a G whose captions can all be listed."""

import copy

import pytest
import torch

from rlcap.config.settings import Config
from rlcap.models.tokens import token_mask
from rlcap.rl.estimators import ESTIMATORS, advantages, center_over_batch, kl_advantages
from rlcap.rl.losses import Samples, make_train_batch
from rlcap.rl.rollouts import RolloutSampler
from rlcap.runtime.rng import fold_in
from rlcap.training.generator_trainer import GeneratorTrainer
from tests.small import every_caption, padded, plain_policy, random_features, small_generator

DEFAULTS, IMAGES = Config(), 4000  # all of which are the same image
FEATURES = random_features(1)


def reward(images, captions):
    """Prefers the word 3, and short captions."""
    return (captions == 3).sum(dim=1) / 2 + (captions == 0).any(dim=1)


def with_dropout(word_match):
    """Its weights are small enough that the lag stays within the range that is not clipped."""
    generator = small_generator(word_match=word_match)
    for weights in generator.parameters():
        weights.data /= 2
    generator.dropout.p = generator.image.dropout.p = DEFAULTS.generator.dropout
    return generator.train()


def exact_log_probs(generator, temperature):
    """Every caption [C, T] and its log-probability [C], from the slow reference."""
    captions = list(every_caption(generator.eval(), FEATURES, 0))

    def log_prob(caption):
        steps = (plain_policy(generator, FEATURES, 0, caption[:n]) for n in range(len(caption)))
        pairs = zip(steps, caption, strict=True)
        return sum((step / temperature).log_softmax(dim=0)[token] for step, token in pairs)

    return padded(*captions), torch.stack([log_prob(caption) for caption in captions])


def flat_gradient(value, generator):
    return torch.cat([x.flatten() for x in torch.autograd.grad(value, [*generator.parameters()])])


def roll_out(generator, temperature, images, key):
    sampler = RolloutSampler(copy.deepcopy(generator).eval(), temperature)
    features = FEATURES.take(torch.zeros(images).long())
    return features, sampler.roll_out(features, reward, fold_in(key, torch.arange(images)), 5)


def learners_ascent(trainer, features, samples):
    """The direction in which an update would go, in the units of one caption's reward."""
    trainer.optimizer.step = lambda: None
    scale = 1e-3  # keeps the gradient below the norm at which it is clipped
    trainer.update(
        features, make_train_batch(None, samples._replace(advantages=scale * samples[2]))
    )
    gradient = torch.cat([each.grad.flatten() for each in trainer.generator.parameters()])
    return -gradient / scale * token_mask(samples.captions).sum(dim=2).float().mean()


def assert_same_gradient(found, exact):
    """Without the importance ratio, `monte_carlo` is off by 0.18."""
    assert (found - exact).norm() < 0.08 * exact.norm()


@pytest.mark.parametrize(
    ("estimator", "temperature"),
    [*((name, 1) for name in ESTIMATORS), ("leave_one_out", 0.7), ("monte_carlo_baseline", 0.7)],
)
def test_every_estimator_gives_the_exact_gradient_at_the_default_lag(estimator, temperature):
    """As in the recipes: the LSTM has the word match, and the other G a lower temperature."""
    generator, policy = with_dropout(word_match=temperature == 1), DEFAULTS.policy
    trainer = GeneratorTrainer(
        generator, torch.float32, 1, policy.learning_rate, 0, temperature=temperature
    )

    def samples_of(images, key):
        features, rollouts = roll_out(generator, temperature, images, key)
        credit = advantages(estimator, rollouts, rollouts.rewards(), 1)
        credit = center_over_batch(estimator, rollouts.captions, credit)
        return features, Samples(rollouts.captions, rollouts.log_probs, credit)

    stale = samples_of(IMAGES, key=0)
    for step in range(policy.max_lag):
        features, samples = samples_of(32, key=1 + step)
        trainer.update(features, make_train_batch(None, samples))
    found = learners_ascent(trainer, *stale)
    captions, log_probs = exact_log_probs(generator, temperature)
    assert_same_gradient(found, flat_gradient(log_probs.exp() @ reward(0, captions), generator))


@pytest.mark.usefixtures("layout")
@pytest.mark.parametrize("temperature", [1, 0.7])
def test_rollouts_carry_the_log_probabilities_that_the_learner_computes(temperature):
    generator = small_generator()
    features, rollouts = roll_out(generator, temperature, 6, key=0)
    taught = generator.log_probs(features, rollouts.captions, temperature=temperature)
    torch.testing.assert_close(rollouts.log_probs, taught.policy, atol=1e-4, rtol=0)
    at_one = generator.log_probs(features, rollouts.captions)
    torch.testing.assert_close(taught.likelihood, at_one.likelihood)


def test_the_kl_penalty_gives_the_exact_gradient_of_the_divergence():
    generator, reference = small_generator(), small_generator(seed=1)
    features, rollouts = roll_out(generator, 1, IMAGES, key=0)
    ratios = rollouts.log_probs - reference.log_probs(features, rollouts.captions).policy.detach()
    samples = Samples(rollouts.captions, rollouts.log_probs, kl_advantages(ratios))
    found = learners_ascent(GeneratorTrainer(generator, torch.float32, 1, 0, 0), features, samples)
    own, other = (exact_log_probs(each, 1)[1] for each in (generator, reference))
    assert_same_gradient(found, flat_gradient(-own.exp() @ (own - other.detach()), generator))


def test_only_self_criticals_advantages_are_centered_over_the_batch():
    captions = padded((3,), (3, 4), (4, 4, 2)).unsqueeze(1)
    mask = token_mask(captions)
    credit = mask * torch.tensor([-3.0, -2, 2]).view(3, 1, 1)
    centered = center_over_batch("self_critical", captions, credit)
    torch.testing.assert_close(centered, mask * torch.tensor([-2.0, -1, 3]).view(3, 1, 1))
    for name in ESTIMATORS.keys() - {"self_critical"}:
        assert center_over_batch(name, captions, credit) is credit
