"""Builds the environment's reward for a batch of images, from the terms that the config weighs."""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlcap.generators.house_rules import HouseRules
from rlcap.generators.reranking import TextEncoder, load_text_encoder
from rlcap.generators.sampling import no_reward
from rlcap.generators.words import WordConverter
from rlcap.metrics.cider import CiderReward
from rlcap.models.discriminator import Discriminator
from rlcap.rl.dense_cider import DenseCider
from rlcap.rl.rewards import (
    centered,
    cider_for,
    cider_reward,
    discriminator_reward,
    match_reward,
    mean_direction,
    weighted_sum,
)
from rlcap.training.context import RunContext
from rlcap.training.user_reward import PhotoInfo, photo_infos, user_reward
from rlcap_envs import Reward

_RULE_PENALTY = 1.0  # for a caption that breaks a house rule, which also earns no CIDEr-D


class RewardBatch(NamedTuple):
    rows: np.ndarray  # [B] in the dataset
    vectors: Tensor  # [B, F]
    pseudo_references: dict[int, Tensor]
    """For each uncaptioned image, by its place in the batch: captions [K, T] in G's tokens."""


class RewardBuilder:
    """Every reward takes captions in G's tokens."""

    def __init__(
        self, context: RunContext, discriminator: Discriminator, device: torch.device
    ) -> None:
        self._context, self._discriminator, self._device = context, discriminator, device
        self._tokenizer, decoding = context.networks.tokenizer, context.decoding
        self.as_words = WordConverter(self._tokenizer, context.networks.vocabulary)
        self._as_cider_words = WordConverter(self._tokenizer, context.corpora.all_words, True)
        self._rules = HouseRules(decoding.ban, decoding.max_characters, context.dataset.unit)

    def total(
        self, batch: RewardBatch, discriminator_is_trained: bool, match_scale: float
    ) -> Reward:
        """An untrained text CNN pays nothing. `match_scale` comes from `spreads`."""
        weights, terms = self._context.config.reward, list[tuple[float, Reward]]()
        if weights.discriminator and discriminator_is_trained:
            terms.append((weights.discriminator, partial(self._wording, batch)))
        if self._context.uses_match:
            terms.append((weights.discriminator * weights.match * match_scale, self.match(batch)))
        if weights.cider or self._rules:
            terms.append((1, partial(self._cider_within_rules, batch)))
        if weights.function:
            reward = user_reward(weights.function, self._tokenizer, self._photos(batch))
            terms.append((weights.function_weight, reward))
        reads_text = bool(self._context.uses_match or self._rules or weights.function)
        return weighted_sum(terms, reads_text) if terms else no_reward

    def match(self, batch: RewardBatch) -> Reward:
        embeddings = self._context.dataset.embeddings
        assert embeddings is not None
        images = centered(embeddings[batch.rows], self._center).to(self._device)
        return match_reward(self.text_encoder, self._tokenizer, images)

    def cider(self, batch: RewardBatch, images: Tensor, captions: Tensor) -> Tensor:
        """CIDEr-D against an image's human captions or, if it has none, its pseudo-references."""
        corpora, pseudo = self._context.corpora, batch.pseudo_references
        if not pseudo:
            return cider_reward(self._cider, batch.rows)(images, self._as_cider_words(captions))
        # One call, so that a word outside the training set has the same id in both.
        words = self._as_cider_words(torch.cat([captions, *pseudo.values()]))
        words, references = words[: len(captions)], words[len(captions) :].cpu().numpy()
        cider, first = corpora.cider.for_references(np.split(references, len(pseudo)))
        rows = batch.rows.copy()
        rows[list(pseudo)] = first + np.arange(len(pseudo))
        is_pseudo = torch.isin(images, images.new_tensor(list(pseudo)))
        rewards = torch.empty(len(images), device=images.device)
        for scorer, chosen in ((corpora.cider, ~is_pseudo), (cider, is_pseudo)):
            if chosen.any():
                rewards[chosen] = cider_reward(scorer, rows)(images[chosen], words[chosen])
        return rewards

    def _cider_within_rules(self, batch: RewardBatch, images: Tensor, captions: Tensor) -> Tensor:
        """The weighted CIDEr-D, or else the penalty."""
        rewards = torch.zeros(len(images), device=images.device)
        if weight := self._context.config.reward.cider:
            rewards = weight * self.cider(batch, images, captions)
        if self._rules:
            allowed = self._rules.allows(self._tokenizer.decode(captions.tolist()))
            rewards = rewards.where(torch.tensor(allowed, device=images.device), -_RULE_PENALTY)
        return rewards

    def _wording(self, batch: RewardBatch, images: Tensor, captions: Tensor) -> Tensor:
        reward = discriminator_reward(self._discriminator, batch.vectors)
        return reward(images, self.as_words(captions))

    def _photos(self, batch: RewardBatch) -> list[PhotoInfo]:
        photos = photo_infos(self._context.dataset, batch.rows)
        for place, captions in batch.pseudo_references.items():
            references = self._tokenizer.decode(captions.tolist())
            photos[place] = photos[place]._replace(references=references)
        return photos

    @cached_property
    def _cider(self) -> CiderReward | DenseCider:
        return cider_for(self._device, self._context.corpora.cider)

    @cached_property
    def _center(self) -> Tensor:
        dataset, share = self._context.dataset, self._context.config.reward.match_centering
        assert dataset.embeddings is not None
        return share * mean_direction(dataset.embeddings[: dataset.training_size])

    @cached_property
    def text_encoder(self) -> TextEncoder:
        name, precision = self._context.dataset.image_text_model, self._context.config.precision
        return load_text_encoder(str(name), self._device, precision)
