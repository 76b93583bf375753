"""Trains an unmodified RLlib PPO to write captions.

    python envs/examples/rllib_ppo.py DATA MODEL    # on a dataset, paid by a model's discriminator
    python envs/examples/rllib_ppo.py               # on a toy task that needs no files

In the toy task, each of four "images" has one right caption of two words. The reward is the share
of its tokens that the policy got right, and guessing earns about a quarter.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig

import rlcap
from rlcap.distributed.startup import ray_session  # `ray.init()`, kept on loopback
from rlcap_envs.views import CaptionEnv

WORDS = ["<end>", "red", "blue", "circle", "square"]
CAPTIONS = torch.tensor([[1, 3, 0], [1, 4, 0], [2, 3, 0], [2, 4, 0]])


def toy_env() -> gym.Env:
    def reward(images: torch.Tensor, captions: torch.Tensor) -> torch.Tensor:
        return (captions == CAPTIONS[images]).float().mean(dim=1)

    features = np.eye(len(CAPTIONS), dtype=np.float32)
    return CaptionEnv(features, reward, vocabulary_size=len(WORDS), max_length=3)


def train(make_env: Callable[[], gym.Env], iterations: int = 20) -> None:
    # PPO's default network takes one flat vector.
    tune.register_env("captions", lambda _: gym.wrappers.FlattenObservation(make_env()))
    ppo = (
        PPOConfig()
        .environment("captions")
        .env_runners(num_env_runners=0, num_envs_per_env_runner=8)
        .training(train_batch_size_per_learner=512, num_epochs=4, lr=0.003)
        .rl_module(model_config={"fcnet_hiddens": [64]})
        .debugging(seed=0)
        .build_algo()
    )
    for _ in range(iterations):
        print(f"mean reward {ppo.train()['env_runners']['episode_return_mean']:.2f}")
    ppo.stop()


def main(arguments: list[str]) -> None:
    if len(arguments) not in (0, 2):
        sys.exit(f"Usage: python {Path(__file__).name} [DATA MODEL]")
    with ray_session():
        train(partial(rlcap.make_env, *arguments) if arguments else toy_env)


if __name__ == "__main__":
    main(sys.argv[1:])
