"""Trains stock RLlib PPO to name four "images": python envs/examples/rllib_ppo.py

Each image has one right caption of two words, and the reward is the share of its tokens that the
policy got right. Chance earns about a quarter.
"""

import gymnasium as gym
import numpy as np
import torch
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig

from rlcap.distributed.startup import ray_session  # `ray.init()`, kept on loopback
from rlcap_envs.views import CaptionEnv

WORDS = ["<end>", "red", "blue", "circle", "square"]
CAPTIONS = torch.tensor([[1, 3, 0], [1, 4, 0], [2, 3, 0], [2, 4, 0]])
FEATURES = np.eye(len(CAPTIONS), dtype=np.float32)


def reward(images: torch.Tensor, captions: torch.Tensor) -> torch.Tensor:
    return (captions == CAPTIONS[images]).float().mean(dim=1)


def make_env(_: dict) -> gym.Env:
    env = CaptionEnv(FEATURES, reward, vocabulary_size=len(WORDS), max_length=3)
    return gym.wrappers.FlattenObservation(env)  # PPO's default network takes one flat vector


def main() -> None:
    with ray_session():
        tune.register_env("captions", make_env)
        ppo = (
            PPOConfig()
            .environment("captions")
            .env_runners(num_env_runners=0, num_envs_per_env_runner=8)
            .training(train_batch_size_per_learner=512, num_epochs=4, lr=0.003)
            .rl_module(model_config={"fcnet_hiddens": [64]})
            .debugging(seed=0)
            .build_algo()
        )
        for _ in range(20):
            print(f"mean reward {ppo.train()['env_runners']['episode_return_mean']:.2f}")
        ppo.stop()


if __name__ == "__main__":
    main()
