from itertools import chain

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.cider.cider_scorer import CiderScorer

from rlcap.metrics.cider import CiderReward

WIDTH = 7
REFERENCE = st.lists(st.sampled_from([1, 2, 3, 100_000]), max_size=8)
REFERENCES = st.lists(st.lists(REFERENCE, min_size=1, max_size=4), min_size=1, max_size=5)
ROW = st.lists(st.sampled_from([0, 1, 1, 2, 2, 3, 4, 200_000]), min_size=WIDTH, max_size=WIDTH)


def reward_of(references):
    captions = list(chain.from_iterable(references))
    return CiderReward(
        np.array(list(chain.from_iterable(captions)), np.int32),
        np.cumsum([0, *map(len, captions)], dtype=np.int32),
        np.cumsum([0, *map(len, references)], dtype=np.int32),
    )


def slow_reward(references, image, row):
    """pycocoevalcap's score with all images counted as documents, and the end token as a word."""
    scorer = CiderScorer()
    words = row[: row.index(0) + 1] if 0 in row else row
    for group in references:
        scorer += (" ".join(map(str, words)), [" ".join(map(str, [*ids, 0])) for ids in group])
    return scorer.compute_score()[1][image]


@given(REFERENCES, st.lists(st.tuples(st.integers(0, 4), ROW), min_size=1, max_size=6))
def test_the_reward_is_pycocoevalcaps_cider_with_the_training_sets_frequencies(references, batch):
    images = [image % len(references) for image, _ in batch]
    rows = [row for _, row in batch]
    rewards = reward_of(references)(np.array(images), np.array(rows))
    assert rewards.dtype == np.float32
    expected = [slow_reward(references, *pair) for pair in zip(images, rows, strict=True)]
    np.testing.assert_allclose(rewards, expected, rtol=1e-6, atol=1e-9)


def test_the_reward_is_highest_when_the_caption_ends_with_its_reference():
    reward = reward_of([[[1, 2, 3, 4]], [[5, 6]]])
    rows = np.array([[1, 2, 3, 4, 0, 9], [1, 2, 3, 0, 4, 0], [1, 2, 3, 4, 4, 4]])
    whole, early, endless = reward(np.zeros(3, int), rows)
    assert whole == pytest.approx(10)
    assert max(early, endless) < 7


def test_an_empty_batch_has_no_rewards():
    assert reward_of([[[1]], [[2]]])(np.zeros(0, int), np.zeros((0, WIDTH), int)).shape == (0,)
