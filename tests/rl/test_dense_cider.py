import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlcap.metrics.cider import CiderReward
from rlcap.metrics.ragged import lengths_of, offsets_of
from rlcap.rl import dense_cider
from rlcap.rl.dense_cider import DenseCider

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
REFERENCES = st.lists(st.lists(st.integers(1, 4), max_size=9), min_size=1, max_size=3)


@given(st.lists(REFERENCES, min_size=1, max_size=4), st.integers(1, 12), st.integers(0, 99))
def test_it_gives_the_rewards_of_the_sparse_form(images, length, seed):
    captions = [caption for references in images for caption in references]
    tokens = np.array([word for caption in captions for word in caption], np.int64)
    sparse = CiderReward(tokens, *(offsets_of(lengths_of(each)) for each in (captions, images)))
    dense, rng = DenseCider(sparse, DEVICE), np.random.default_rng(seed)
    for count in (30, 25, 19):  # on a GPU, the last is replayed as a graph
        rows, words = rng.integers(len(images), size=count), rng.integers(6, size=(count, length))
        found = dense(torch.tensor(rows, device=DEVICE), torch.tensor(words, device=DEVICE))
        np.testing.assert_allclose(found.cpu(), sparse(rows, words), rtol=1e-4, atol=1e-6)


def test_a_large_batch_is_scored_in_parts(monkeypatch):
    monkeypatch.setattr(dense_cider, "_COMPARISONS_AT_ONCE", 100)
    sparse = CiderReward(np.array([1, 2, 3, 2, 4]), np.array([0, 3, 5]), np.arange(3))
    rows, words = np.arange(30) % 2, np.random.default_rng(0).integers(5, size=(30, 3))
    found = DenseCider(sparse, DEVICE)(*(torch.tensor(x, device=DEVICE) for x in (rows, words)))
    np.testing.assert_allclose(found.cpu(), sparse(rows, words), rtol=1e-4)
    assert found.std() > 0.1
