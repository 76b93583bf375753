"""The work of a rollout actor: frozen copies of G and D, and what they make of a batch."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from rlcap.generators.decoding import Decoder
from rlcap.generators.sampling import no_reward
from rlcap.metrics.cider import CiderReward
from rlcap.rl.corpus import Batches
from rlcap.rl.estimators import advantages
from rlcap.rl.rewards import cider_reward, discriminator_reward, weighted_sum
from rlcap.rl.rollouts import Rollouts, RolloutSampler
from rlcap.runtime.devices import compute_dtype, freeze
from rlcap.runtime.rng import fold_in
from rlcap.training.context import RunContext
from rlcap.training.user_reward import user_reward
from rlcap_envs import Reward


class RolloutWorker:
    """Its methods take dataset rows `images` [B], and `keys` [B] that decide each one's draws."""

    def __init__(self, job: RunContext, device: torch.device) -> None:
        dtype = compute_dtype(device, job.config.precision)
        self._job, self._features = job, job.features(device)
        self.generator = freeze(job.new_generator(), device, dtype)
        self.discriminator = freeze(job.new_discriminator(), device, dtype)
        self._player = RolloutSampler(self.generator)
        self._decoder = Decoder(self.generator, None, replace(job.decoding, method="beam"))

    def sample(self, images: np.ndarray, keys: np.ndarray) -> dict[str, np.ndarray]:
        """Samples captions, and gives each of their tokens its advantage."""
        policy = self._job.config.policy
        rollouts = self._roll_out(images, keys, policy.samples, paid=True)
        rewards = rollouts.rewards()
        credit = advantages(policy.estimator, rollouts, rewards, policy.completions)
        parts = {"captions": rollouts.captions, "advantages": credit, "rewards": rewards}
        return {name: part.cpu().numpy() for name, part in parts.items()}

    def negatives(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """One sampled caption for each image [B, T]."""
        return self._roll_out(images, keys, 1, paid=False).captions[:, 0].cpu().numpy()

    def caption(self, images: np.ndarray) -> list[str]:
        """By beam search, since consensus takes many times as long and needs a trained D."""
        found = self._decoder.decode_stored(self._features, images)
        return self._job.vocabulary.decode([own[0] for own in found])

    def _roll_out(self, images: np.ndarray, keys: np.ndarray, samples: int, paid: bool) -> Rollouts:
        features = self._features[torch.tensor(images)]
        reward = self._reward(images, features.vectors) if paid else no_reward
        episode_keys = torch.tensor(keys, device=self._features.device)
        return self._player.roll_out(features, reward, episode_keys, samples)

    def _reward(self, images: np.ndarray, vectors: torch.Tensor) -> Reward:
        weights, terms = self._job.config.reward, list[tuple[float, Reward]]()
        if weights.discriminator:
            terms.append((weights.discriminator, discriminator_reward(self.discriminator, vectors)))
        if weights.cider:
            terms.append((weights.cider, cider_reward(self._cider, images)))
        if weights.function:
            terms.append(
                (weights.function_weight, user_reward(weights.function, self._job, images))
            )
        return weighted_sum(terms)

    @cached_property
    def _cider(self) -> CiderReward:
        return CiderReward(*self._job.training_tokens())


def image_keys(key: int, images: np.ndarray) -> np.ndarray:
    """A key for each image of a step's batch, whichever actor gets it."""
    return fold_in(key, torch.tensor(images)).numpy()


def keyed_images(batches: Batches, steps: Sequence[int]) -> dict[str, np.ndarray]:
    """The `images` and `keys` of some steps' batches, end to end."""
    return {
        "images": np.concatenate([batches[step] for step in steps]),
        "keys": np.concatenate([image_keys(batches.key(step), batches[step]) for step in steps]),
    }
