import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from rlcap_envs.views import CaptionEnv

ROOT = Path(__file__).parents[2]
EXAMPLE = str(ROOT / "envs/examples/rllib_ppo.py")

pytestmark = pytest.mark.usefixtures("shared_ray")


def test_stock_ppo_learns_the_toy_task(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [EXAMPLE])
    runpy.run_path(EXAMPLE, run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    rewards = [float(line.split()[-1]) for line in lines if line.startswith("mean reward")]
    assert rewards[0] < 0.4
    assert rewards[-1] > 0.9


def test_stock_ppo_raises_a_trained_discriminators_reward(monkeypatch):
    episodes, step = [], CaptionEnv.step

    def recording_step(env, action):
        observation, reward, terminated, *rest = step(env, action)
        if terminated:
            episodes.append((observation["image"].tobytes(), reward))
        return observation, reward, terminated, *rest

    monkeypatch.setattr(CaptionEnv, "step", recording_step)
    main = runpy.run_path(EXAMPLE)["main"]
    main.__globals__["train"] = partial(main.__globals__["train"], iterations=8)
    main([str(ROOT / "tests/stored/v2" / name) for name in ("data", "model")])

    # This discriminator's reward depends more on the image than on the caption, so it is
    # standardized for each image. The difference below has a standard error of 0.07.
    images, rewards = map(np.array, zip(*episodes, strict=True))
    for image in set(images):
        rewards[images == image] = stats.zscore(rewards[images == image])
    first, *_, last = np.array_split(rewards, 4)
    assert last.mean() > first.mean() + 0.3
