import numpy as np
import torch

from rlcap.metrics.cider import CiderReward
from rlcap.rl.rewards import cider_reward, discriminator_reward, weighted_sum
from tests.small import LENGTH, WORDS, padded, random_features, small_discriminator


def test_the_discriminator_pays_in_eval_mode_and_each_caption_gets_its_own_score():
    discriminator, vectors = small_discriminator(), random_features(3).vectors
    images, captions = torch.randint(3, (600,)), torch.randint(WORDS, (600, LENGTH))
    expected = discriminator(captions, vectors)[torch.arange(600), images].sigmoid()
    reward = discriminator_reward(discriminator.train(), vectors)
    torch.testing.assert_close(reward(images, captions), expected)


def test_cider_counts_the_end_token_and_nothing_after_it():
    words = np.array([2, 3, 4, 4, 2, 3, 3])  # three images: "2 3 4", "4 2" and "3 3"
    cider = CiderReward(words, np.array([0, 3, 5, 7]), np.arange(4))
    reward, images = cider_reward(cider, np.array([1, 0])), torch.tensor([1])
    ended, cut, followed = (
        reward(images, padded(caption, length=length))
        for caption, length in (([2, 3, 4], 4), ([2, 3, 4], 3), ([2, 3, 4, 0, 3, 3], 6))
    )
    assert ended > cut
    assert ended == followed


def test_a_weighted_sum_scores_each_distinct_pair_once():
    asked = []

    def words(images, captions):
        asked.append(len(images))
        return captions.sum(dim=1).float()

    reward = weighted_sum([(0.5, words), (10, lambda images, _: images.float())])
    earned = reward(torch.tensor([1, 0, 1, 1]), padded([2, 4], [2, 4], [4], [2, 4]))
    assert earned.tolist() == [13, 3, 12, 13]
    assert asked == [3]
