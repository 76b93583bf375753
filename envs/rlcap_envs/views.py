"""Gymnasium's single and vector interfaces to `CaptionEpisodes`."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector.utils import batch_space

from rlcap_envs.core import CaptionEpisodes, Reward

Observation = dict[str, Any]


class CaptionVectorEnv(gym.vector.VectorEnv):
    """`num_envs` episodes stepped as one batch, each on an image drawn from `features` [I, ...].

    An observation has the `image`'s features, the `tokens` so far, padded with the end token, and
    their `length`. The length limit terminates an episode: it is a rule of the task, and nothing
    follows it to bootstrap from. A finished episode starts again on its next step.

    `tokenizer` is only kept, for callers that want to turn tokens into text.
    """

    metadata = {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(
        self,
        num_envs: int,
        features: np.ndarray,
        reward: Reward,
        vocabulary_size: int,
        max_length: int = 20,
        end_token: int = 0,
        tokenizer: Any = None,
    ) -> None:
        self.num_envs, self.features, self.tokenizer = num_envs, features, tokenizer
        self.episodes = CaptionEpisodes(
            torch.zeros(num_envs, dtype=torch.long), reward, max_length, end_token
        )
        bounds = np.finfo(np.float32)
        self.single_observation_space = gym.spaces.Dict(
            image=gym.spaces.Box(bounds.min, bounds.max, features.shape[1:], np.float32),
            tokens=gym.spaces.MultiDiscrete([vocabulary_size] * max_length),
            length=gym.spaces.Discrete(max_length + 1),
        )
        self.single_action_space = gym.spaces.Discrete(vocabulary_size)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """`options={"image": numbers}` chooses the images, one for all episodes or one each."""
        super().reset(seed=seed)
        self._restart(torch.arange(self.num_envs), (options or {}).get("image"))
        return self._observe(), {}

    def step(
        self, actions: Any
    ) -> tuple[Observation, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        actions = np.asarray(actions)
        if not self.action_space.contains(actions):
            raise ValueError(f"Actions must lie in {self.action_space}, but are {actions}.")
        running = (~self.episodes.done).nonzero()[:, 0]
        self._restart(self.episodes.done.nonzero()[:, 0])
        self.episodes.step(running, torch.tensor(actions, dtype=torch.long)[running])
        terminated = self.episodes.done.numpy().copy()
        rewards = self.episodes.rewards().detach().numpy()
        return self._observe(), rewards, terminated, np.zeros_like(terminated), {}

    def _restart(self, rows: torch.Tensor, images: Any = None) -> None:
        if images is None:
            images = self.np_random.integers(len(self.features), size=len(rows))
        self.episodes.restart(rows, torch.as_tensor(images, dtype=torch.long))

    def _observe(self) -> Observation:
        return {
            "image": self.features[self.episodes.images.numpy()].astype(np.float32),
            "tokens": self.episodes.tokens.numpy().copy(),
            "length": self.episodes.lengths.numpy().copy(),
        }


class CaptionEnv(gym.Env):
    """One episode at a time. It takes `CaptionVectorEnv`'s arguments, less `num_envs`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._batch = CaptionVectorEnv(1, *args, **kwargs)
        self.observation_space = self._batch.single_observation_space
        self.action_space = self._batch.single_action_space
        self.tokenizer, self._running = self._batch.tokenizer, False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._batch.np_random, self._running = self.np_random, True
        observations, info = self._batch.reset(options=options)
        return _first(observations), info

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if not self._running:
            raise gym.error.ResetNeeded("No episode is running. Call reset() first.")
        observations, rewards, terminated, _, info = self._batch.step([action])
        self._running = not terminated[0]
        return _first(observations), float(rewards[0]), bool(terminated[0]), False, info


def _first(observations: Observation) -> Observation:
    return {name: values[0] for name, values in observations.items()}
