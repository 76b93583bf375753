import numpy as np
import pytest
import torch

from rlcap import UserError
from rlcap.training.context import RunContext
from rlcap.training.user_reward import photo_infos, user_reward


def call_reward(monkeypatch, context, function):
    monkeypatch.setattr("rlcap.training.user_reward.find_function", lambda name: function)
    return user_reward(
        "mine:f", context.networks.tokenizer, photo_infos(context.dataset, np.array([5, 3]))
    )(torch.tensor([1, 0]), torch.tensor([[2], [3]]))


def test_each_caption_comes_with_its_own_photo(tiny, monkeypatch):
    context, seen = RunContext(tiny()), []
    assert call_reward(
        monkeypatch, context, lambda *given: seen.extend(given) or [1, 2]
    ).tolist() == [1, 2]
    assert seen[0] == context.networks.tokenizer.tokens[2:4]
    assert [photo.path for photo in seen[1]] == context.data.dataset.column(
        "path", np.array([3, 5])
    )


@pytest.mark.parametrize("returned", [None, 1.0, [1], [1, float("nan")], ["a", "b"]])
def test_anything_but_a_number_for_each_caption_is_refused(tiny, monkeypatch, returned):
    with pytest.raises(UserError, match="one finite number for each of its 2 captions"):
        call_reward(monkeypatch, RunContext(tiny()), lambda *_: returned)
