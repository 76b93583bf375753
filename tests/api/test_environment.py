from pathlib import Path

import pytest
import torch
from gymnasium.utils.env_checker import check_env

import rlcap
from rlcap.data.store import Dataset
from rlcap.generators.saved import SavedModel
from rlcap.models.tokens import pad_captions
from rlcap.storage.folder import Folder

STORED = Path(__file__).parents[1] / "stored"
DATA, MODEL = STORED / "v2/data", STORED / "v2/model"


def test_the_reward_is_the_models_discriminator_on_the_splits_own_photo():
    env, dataset = rlcap.make_env(DATA, MODEL, split="test"), Dataset(DATA)
    check_env(env, skip_render_check=True)
    vectors = torch.tensor(dataset.vectors[dataset.rows("test")])
    discriminator = SavedModel.load(Folder.at(MODEL)).frozen_discriminator(torch.device("cpu"))
    [tokens], rewards = env.tokenizer.encode(["a red circle"]), []
    for image, vector in enumerate(vectors):
        observation, _ = env.reset(options={"image": image})
        assert observation["image"].tolist() == vector.tolist()
        *earlier, last = [env.step(token) for token in [*tokens, 0]]
        assert [step[1] for step in earlier] == [0, 0, 0]
        assert env.tokenizer.decode([last[0]["tokens"]]) == ["a red circle"]
        rewards.append(last[1])
    with torch.no_grad():
        expected = discriminator(pad_captions([tokens], 4), vectors)[0].sigmoid()
    assert rewards == pytest.approx(expected.tolist(), abs=0.02)
    assert max(rewards) - min(rewards) > 0.1


def test_a_vector_environment_steps_many_episodes():
    envs = rlcap.make_env(DATA, MODEL, num_envs=3)
    envs.reset(seed=0)
    _, rewards, terminated, _, _ = envs.step([0, 2, 0])
    assert (terminated.tolist(), (rewards > 0).tolist()) == ([True, False, True],) * 2


def test_a_model_without_a_discriminator_is_refused():
    with pytest.raises(rlcap.UserError, match="has no discriminator"):
        rlcap.make_env(STORED / "v1/data", STORED / "v1/model")
