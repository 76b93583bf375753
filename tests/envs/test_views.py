import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

from rlcap_envs.views import CaptionEnv, CaptionVectorEnv

FEATURES = np.arange(12, dtype=np.float16).reshape(4, 3)
TASK = (FEATURES, lambda images, captions: 100.0 * images + captions.sum(dim=1), 4, 3)


@pytest.mark.filterwarnings("error")
def test_the_single_view_passes_gymnasiums_checker():
    check_env(CaptionEnv(*TASK), skip_render_check=True)


def test_the_reward_comes_at_the_end_and_a_finished_episode_needs_a_reset():
    env = CaptionEnv(*TASK)
    observation, _ = env.reset(options={"image": 2})
    assert observation["image"].tolist() == [6, 7, 8]
    assert env.step(3)[1:4] == (0, False, False)
    observation, *outcome, _ = env.step(0)
    assert outcome == [203, True, False]
    assert (observation["tokens"].tolist(), observation["length"]) == ([3, 0, 0], 2)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(1)


@pytest.mark.parametrize("action", [-1, 4, 1.5])
def test_an_action_outside_the_vocabulary_is_refused(action):
    env = CaptionEnv(*TASK)
    env.reset()
    with pytest.raises(ValueError, match="Actions must lie in"):
        env.step(action)


def test_the_vector_view_behaves_as_gymnasiums_own_batch_of_single_views():
    task = (FEATURES[:1], *TASK[1:])  # one image, because the two sample images differently
    ours = CaptionVectorEnv(5, *task)
    theirs = gym.vector.SyncVectorEnv([lambda: CaptionEnv(*task)] * 5)
    assert ours.observation_space == theirs.observation_space
    assert ours.metadata["autoreset_mode"] == theirs.metadata["autoreset_mode"]
    assert data_equivalence(ours.reset(seed=0), theirs.reset(seed=0))
    for actions in np.random.default_rng(0).integers(4, size=(40, 5)):
        (observation, *outcome, _), (expected, *theirs_outcome, _) = (
            env.step(actions) for env in (ours, theirs)
        )
        assert observation in ours.observation_space
        assert data_equivalence(observation, expected)
        np.testing.assert_array_equal(outcome, theirs_outcome)


def test_a_seed_decides_the_images():
    env = CaptionVectorEnv(16, *TASK)
    first, again, other = (env.reset(seed=seed)[0]["image"] for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()
