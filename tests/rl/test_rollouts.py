from collections import Counter

import pytest
import torch

from rlcap.models.features import Features
from rlcap.rl.estimators import advantages
from rlcap.rl.rollouts import RolloutSampler
from rlcap.runtime.rng import fold_in
from tests.small import (
    LENGTH,
    every_caption,
    padded,
    plain_policy,
    random_features,
    small_generator,
    unpadded,
)

KEYS = fold_in(1, torch.arange(3))
pytestmark = pytest.mark.usefixtures("layout")


def roll_out(generator, features, reward, keys, samples):
    return RolloutSampler(generator).roll_out(features, reward, keys, samples)


def estimate(name, rollouts, completions=1):
    return advantages(name, rollouts, rollouts.rewards(), completions)


def reward(images, captions):
    """Between 0 and 1, and different for every image and caption."""
    code = (captions * 5 ** torch.arange(LENGTH)).sum(dim=1) + 1000 * images
    return (code * 12.9898).sin() ** 2


def test_samples_follow_the_policy():
    generator, features, samples = small_generator(), random_features(3), 20_000
    for image, rows in enumerate(roll_out(generator, features, reward, KEYS, samples).captions):
        probs, seen = every_caption(generator, features, image), Counter(map(unpadded, rows))
        assert set(seen) <= set(probs)
        for caption, prob in probs.items():
            assert abs(seen[caption] - samples * prob) <= 4.5 * (samples * prob) ** 0.5 + 2


@pytest.mark.parametrize("heads", [0, 2])
def test_each_token_gets_the_exact_value_of_its_own_prefix(heads):
    generator, features = small_generator(heads=heads, word_match=heads > 0), random_features(3)
    generator.word_bias.data[0] -= 0 if heads else 4  # or it would end at once
    rollouts = roll_out(generator, features, reward, KEYS, samples=10)
    values = estimate("monte_carlo", rollouts, completions=3000)

    expected = torch.zeros_like(values)
    for image, rows in enumerate(rollouts.captions):
        for sample, caption in enumerate(map(unpadded, rows)):
            for position in range(len(caption)):
                endings = every_caption(generator, features, image, caption[: position + 1])
                rewards = reward(torch.tensor(image), padded(*endings))
                expected[image, sample, position] = rewards @ torch.tensor([*endings.values()])
    assert len({len(unpadded(row)) for row in rollouts.captions.flatten(0, 1)}) > 2
    torch.testing.assert_close(values, expected, atol=0.03, rtol=0)
    assert (values[expected == 0] == 0).all()

    at_start = torch.zeros(3, 10, 1)
    for image in range(3):
        endings = every_caption(generator, features, image)
        rewards = reward(torch.tensor(image), padded(*endings))
        at_start[image] = rewards @ torch.tensor([*endings.values()])
    added = expected.diff(dim=2, prepend=at_start) * (expected != 0)
    with_baseline = estimate("monte_carlo_baseline", rollouts, completions=3000)
    torch.testing.assert_close(with_baseline, added, atol=0.04, rtol=0)


def test_neither_chunks_nor_the_rest_of_the_batch_change_a_value(monkeypatch):
    generator, features = small_generator(), random_features(3)
    whole = roll_out(generator, features, reward, KEYS, samples=4)
    expected = whole.prefix_values(8)[2:]
    monkeypatch.setattr(generator, "rows_at_once", lambda: 20)
    last = Features(features.vectors[2:], features.grids[2:])
    part = roll_out(generator, last, lambda i, c: reward(i + 2, c), KEYS[2:], samples=4)
    assert torch.equal(part.captions, whole.captions[2:])
    torch.testing.assert_close(part.prefix_values(8), expected)


def test_captions_that_end_at_once_have_nothing_to_complete():
    generator = small_generator()
    generator.word_bias.data[0] = 1000
    rollouts = roll_out(generator, random_features(3), reward, KEYS, samples=1)
    values = estimate("monte_carlo", rollouts, completions=2)
    assert torch.equal(values[..., 0], rollouts.rewards())
    assert not values[..., 1:].any()


def test_leave_one_out_compares_a_caption_with_its_images_others():
    rollouts = roll_out(small_generator(), random_features(3), reward, KEYS, samples=4)
    found = estimate("leave_one_out", rollouts)
    for image, rows in enumerate(rollouts.captions):
        rewards = reward(torch.tensor(image), rows).tolist()
        for sample, row in enumerate(rows):
            gain = rewards[sample] - sum(rewards[:sample] + rewards[sample + 1 :]) / 3
            expected = [gain] * len(unpadded(row)) + [0] * (LENGTH - len(unpadded(row)))
            assert found[image, sample].tolist() == pytest.approx(expected, abs=1e-6)


def test_self_critical_compares_a_caption_with_the_greedy_one():
    generator, features = small_generator(), random_features(3)
    rollouts = roll_out(generator, features, reward, KEYS, samples=4)
    found = estimate("self_critical", rollouts)
    for image, rows in enumerate(rollouts.captions):
        best = []
        while len(best) < LENGTH and 0 not in best:
            best.append(int(plain_policy(generator, features, image, best).argmax()))
        gains = reward(torch.tensor(image), rows) - reward(torch.tensor(image), padded(best))
        torch.testing.assert_close(found[image, :, 0], gains)
