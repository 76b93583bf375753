"""A rollout actor's work, without Ray: sampling and rewarding with frozen copies of G and D."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rlcap.generators.decoding import Decoder
from rlcap.generators.sampling import no_reward
from rlcap.generators.words import WordConverter
from rlcap.rl.estimators import advantages
from rlcap.rl.rewards import cider_reward, discriminator_reward, weighted_sum
from rlcap.rl.rollouts import Rollouts, RolloutSampler
from rlcap.runtime.devices import compute_dtype, freeze
from rlcap.training.context import RunContext
from rlcap.training.user_reward import user_reward
from rlcap_envs import Reward


class RolloutWorker:
    """Its methods take dataset rows `images` [B], and `keys` [B] that seed each one's samples."""

    def __init__(self, context: RunContext, device: torch.device) -> None:
        dtype, networks = compute_dtype(device, context.config.precision), context.networks
        self._context, self._features = context, context.data.features(device)
        self.generator = freeze(networks.new_generator(device), device, dtype)
        self.discriminator = freeze(networks.new_discriminator(), device, dtype)
        self.discriminator_is_trained = True
        """An untrained D pays no reward. Whoever loads its weights sets this."""
        self._as_words = WordConverter(networks.tokenizer, networks.vocabulary)
        self._as_cider_words = WordConverter(networks.tokenizer, context.corpora.all_words, True)
        self._sampler = RolloutSampler(self.generator)
        beam_search = replace(context.decoding, method="beam")
        self._decoder = Decoder(self.generator, None, networks.vocabulary, beam_search)

    def sample(self, images: np.ndarray, keys: np.ndarray) -> dict[str, np.ndarray]:
        """Samples captions, with their rewards and each token's advantage."""
        policy, parts = self._context.config.policy, []
        for rollouts in self._roll_out(images, keys, policy.samples, rewarded=True):
            rewards = rollouts.rewards()
            credit = advantages(policy.estimator, rollouts, rewards, policy.completions)
            parts.append([each.cpu().numpy() for each in (rollouts.captions, credit, rewards)])
        arrays = map(np.concatenate, zip(*parts, strict=True))
        return dict(zip(("captions", "advantages", "rewards"), arrays, strict=True))

    def negatives(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """One sampled caption for each image [B, T], in D's words."""
        parts = self._roll_out(images, keys, 1, rewarded=False)
        return np.concatenate([self._as_words(each.captions[:, 0]).cpu().numpy() for each in parts])

    def caption(self, images: np.ndarray) -> list[str]:
        """Uses beam search, since consensus takes many times as long and needs a trained D."""
        return self._decoder.caption_stored(self._features, images)

    def _roll_out(
        self, images: np.ndarray, keys: np.ndarray, samples: int, rewarded: bool
    ) -> Iterator[Rollouts]:
        """In parts that fit in memory. Each is valid until the next is asked for."""
        size = max(1, self.generator.rows_at_once() // samples)
        for start in range(0, len(images), size):
            rows, row_keys = images[start : start + size], keys[start : start + size]
            features = self._features[torch.tensor(rows)]
            reward = self._reward(rows, features.vectors) if rewarded else no_reward
            image_keys = torch.tensor(row_keys, device=self._features.device)
            yield self._sampler.roll_out(features, reward, image_keys, samples)

    def _reward(self, dataset_rows: np.ndarray, vectors: Tensor) -> Reward:
        weights, terms = self._context.config.reward, list[tuple[float, Reward]]()
        tokenizer, corpora = self.generator.tokenizer, self._context.corpora

        def discriminator(images: Tensor, captions: Tensor) -> Tensor:
            reward = discriminator_reward(self.discriminator, vectors)
            return reward(images, self._as_words(captions))

        def cider(images: Tensor, captions: Tensor) -> Tensor:
            return cider_reward(corpora.cider, dataset_rows)(images, self._as_cider_words(captions))

        if weights.discriminator and self.discriminator_is_trained:
            terms.append((weights.discriminator, discriminator))
        if weights.cider:
            terms.append((weights.cider, cider))
        if name := weights.function:
            reward = user_reward(name, tokenizer, self._context.data.dataset, dataset_rows)
            terms.append((weights.function_weight, reward))
        return weighted_sum(terms) if terms else no_reward
