"""The rollout actor: G acts in the environment, and a copy of D pays the reward."""

from functools import cached_property
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import ray
import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.utils.checkpoints import Checkpointable

from rlcap.metrics.cider import CiderReward
from rlcap.models.chance import fold
from rlcap.models.decoding import caption_stored
from rlcap.models.hardware import compute_dtype, freeze
from rlcap.rl.estimators import leave_one_out, monte_carlo
from rlcap.rl.rewards import cider_reward, discriminator_reward, weighted_sum
from rlcap.rl.rollouts import Rollouts
from rlcap.training.job import Job
from rlcap.training.resources import actor_device
from rlcap.training.weights import Replica
from rlcap_envs import Reward


class Published(NamedTuple):
    """The weights to work with. Every request names them, so an actor can never miss an update."""

    generator: ray.ObjectRef
    discriminator: ray.ObjectRef


class RolloutRunner(EnvRunner, Checkpointable):
    """Its requests take dataset rows `images` [B], and `keys` [B] that decide each one's draws."""

    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        torch.set_num_threads(config.plan.rollouts.threads)
        self.job, self.device = Job(config.settings), actor_device()
        dtype = compute_dtype(self.device, config.settings.precision)
        self.features = self.job.features(self.device)
        self.generator = Replica(freeze(self.job.new_generator(), self.device, dtype))
        self.discriminator = Replica(freeze(self.job.new_discriminator(), self.device, dtype))

    def sample(  # type: ignore[override]
        self, images: np.ndarray, keys: np.ndarray, published: Published
    ) -> dict[str, np.ndarray]:
        """Samples captions, and gives each of their tokens its advantage."""
        policy = self.job.config.policy
        rollouts = self._roll_out(images, keys, published, policy.samples)
        rewards = rollouts.rewards()
        if policy.estimator == "monte_carlo":
            advantages = monte_carlo(rollouts, rewards, policy.completions)
        else:
            advantages = leave_one_out(rollouts, rewards)
        return {
            "captions": rollouts.captions.cpu().numpy(),
            "advantages": advantages.cpu().numpy(),
            "rewards": rewards.cpu().numpy(),
            "generator_version": np.full(len(images), self.generator.version),
        }

    def negatives(self, images: np.ndarray, keys: np.ndarray, published: Published) -> np.ndarray:
        """One sampled caption for each image [B, T]."""
        return self._roll_out(images, keys, published, 1).captions[:, 0].cpu().numpy()

    def caption(self, images: np.ndarray, published: Published) -> list[str]:
        generator, beam = self.generator.at(published.generator), self.job.config.validation.beam
        return self.job.vocabulary.decode(caption_stored(generator, self.features, images, beam))

    def _roll_out(
        self, images: np.ndarray, keys: np.ndarray, published: Published, samples: int
    ) -> Rollouts:
        features, weights = self.features[torch.tensor(images)], self.job.config.reward
        terms: list[tuple[float, Reward]] = []
        if weights.discriminator:
            discriminator = self.discriminator.at(published.discriminator)
            terms.append(
                (weights.discriminator, discriminator_reward(discriminator, features.vectors))
            )
        if weights.cider:
            terms.append((weights.cider, cider_reward(self._cider, images)))
        generator = self.generator.at(published.generator)
        episode_keys = torch.tensor(keys, device=self.device)
        return Rollouts(generator, features, weighted_sum(terms), episode_keys, samples)

    @cached_property
    def _cider(self) -> CiderReward:
        return CiderReward(*self.job.training_tokens())

    def get_spaces(self) -> dict[str, tuple[gym.Space, gym.Space]]:
        words = len(self.job.vocabulary)
        prefix = gym.spaces.MultiDiscrete([words] * self.job.config.generator.max_length)
        state = gym.spaces.Tuple([gym.spaces.Discrete(len(self.features)), prefix])
        return {DEFAULT_MODULE_ID: (state, gym.spaces.Discrete(words))}

    def assert_healthy(self) -> None:
        """An actor whose set-up failed never gets here, and there is nothing else to check."""

    # The actor keeps no state of its own: requests bring the weights and the random keys.

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {}

    def set_state(self, state: dict[str, Any]) -> None:
        pass

    def get_ctor_args_and_kwargs(self) -> tuple[tuple[()], dict[str, Any]]:
        return (), {"config": self.config}


def image_keys(key: int, images: np.ndarray) -> np.ndarray:
    """A key for each image of a step's batch, whichever actor gets it."""
    return fold(key, torch.tensor(images)).numpy()
