"""A rollout actor's work, without Ray: sampling and rewarding with frozen copies of G and D."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rlcap.generators.decoding import Decoder
from rlcap.generators.sampling import no_reward
from rlcap.generators.saved import SavedModel
from rlcap.models.features import Features
from rlcap.models.tokens import token_mask
from rlcap.rl.estimators import advantages, kl_advantages
from rlcap.rl.rollouts import Rollouts, RolloutSampler
from rlcap.runtime.devices import compute_dtype, copy_weights, freeze
from rlcap.runtime.rng import fold_in, make_key
from rlcap.training.context import RunContext
from rlcap.training.prefetch import Arrays
from rlcap.training.reward_builder import RewardBatch, RewardBuilder
from rlcap.training.user_reward import call_function, photo_infos

_SPREAD_SAMPLES = 5
_KL_INTERVAL = 8  # with no KL penalty, the KL is only logged, from one image in so many


class RolloutWorker:
    """Its methods take dataset rows `images` [B], and `keys` [B] that seed each one's samples.

    Whoever loads the weights of G, of D and of `reference` also sets the attributes beside them.
    """

    def __init__(self, context: RunContext, device: torch.device) -> None:
        dtype, networks = compute_dtype(device, context.config.precision), context.networks
        self._context, self._features = context, context.data.features(device)
        self.generator = freeze(networks.new_generator(device), device, dtype)
        self.generator.stop_training()
        self.discriminator = freeze(networks.new_discriminator(), device, dtype)
        self.discriminator_is_trained = True
        self.reference = [each.clone() for each in self.generator.trainable().values()]
        """The trainable weights of the reference model, which is G as pre-training left it."""
        self.match_scale = 1.0
        self._rewards = RewardBuilder(context, self.discriminator, device)
        self._sampler = RolloutSampler(self.generator, context.config.policy.temperature)
        beam_search = replace(context.decoding, method="beam")
        self._decoder = Decoder(self.generator, None, networks.vocabulary, beam_search)

    def sample(self, images: np.ndarray, keys: np.ndarray) -> Arrays:
        """Captions [B, K, T] with each token's log-probability and advantage.

        It also has their `rewards` [B, K], and each image's `kl` [B], which may be NaN.
        """
        policy, parts = self._context.config.policy, []
        for features, image_keys, batch in self._batches(images, keys, policy.samples):
            reward = self._rewards.total(batch, self.discriminator_is_trained, self.match_scale)
            rollouts = self._sampler.roll_out(features, reward, image_keys, policy.samples)
            rewards = rollouts.rewards()
            credit = advantages(policy.estimator, rollouts, rewards, policy.completions)
            log_ratios = self._log_ratios(features, rollouts, image_keys)
            if policy.kl_weight:
                credit = credit + policy.kl_weight * kl_advantages(log_ratios)
            kl = log_ratios.sum(dim=(1, 2)) / token_mask(rollouts.captions).sum(dim=(1, 2))
            tensors = rollouts.captions, rollouts.log_probs, credit, rewards, kl
            parts.append([each.cpu().numpy() for each in tensors])
        self.generator.release_memory()
        names = "captions", "log_probs", "advantages", "rewards", "kl"
        return dict(zip(names, map(np.concatenate, zip(*parts, strict=True)), strict=True))

    def spreads(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """The standard deviations [B, 2] of CIDEr-D and of the match among an image's samples."""
        parts = []
        for features, image_keys, batch in self._batches(images, keys, _SPREAD_SAMPLES):
            captions = self._sampler.roll_out(
                features, no_reward, image_keys, _SPREAD_SAMPLES
            ).captions
            places = torch.arange(len(captions), device=captions.device).repeat_interleave(
                _SPREAD_SAMPLES
            )
            terms = partial(self._rewards.cider, batch), self._rewards.match(batch)
            values = torch.stack([term(places, captions.flatten(0, 1)) for term in terms], dim=1)
            parts.append(values.unflatten(0, captions.shape[:2]).std(dim=1))
        return torch.cat(parts).cpu().numpy()

    def negatives(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """One sampled caption for each image [B, T], in D's words."""
        parts = []
        for features, image_keys, _ in self._batches(images, keys, 1, rewarded=False):
            captions = self._sampler.roll_out(features, no_reward, image_keys, 1).captions
            parts.append(self._rewards.as_words(captions[:, 0]).cpu().numpy())
        return np.concatenate(parts)

    def caption(self, images: np.ndarray) -> list[str]:
        """Uses beam search, since the other methods take longer, and consensus needs D."""
        captions = self._decoder.caption_stored(self._features, images)
        self.generator.release_memory()
        return captions

    def caption_as_shipped(self, model: SavedModel, images: np.ndarray) -> list[str]:
        """With the D and the decoding of `model`."""
        return self._decode_as_shipped(Decoder.caption_stored, model, images)

    def signals_as_shipped(
        self, model: SavedModel, images: np.ndarray
    ) -> tuple[list[str], np.ndarray]:
        """As `caption_as_shipped`, with the signals that confidence is fitted on."""
        return self._decode_as_shipped(Decoder.signals_stored, model, images)

    def function(self, images: np.ndarray, captions: list[str]) -> np.ndarray:
        """What the user's reward function gives one caption of each image."""
        name, dataset = str(self._context.config.reward.function), self._context.dataset
        return call_function(name, captions, photo_infos(dataset, images)).cpu().numpy()

    def _decode_as_shipped[Result](
        self, decode: Callable[..., Result], model: SavedModel, images: np.ndarray
    ) -> Result:
        text_encoder = embeddings = None
        if model.decoding.method == "rerank":
            assert self._context.dataset.embeddings is not None
            text_encoder = self._rewards.text_encoder
            embeddings = self._context.dataset.embeddings[images]
        networks = self.generator, model.frozen_discriminator(self._features.device)
        decoder = Decoder(*networks, model.vocabulary, model.decoding, text_encoder)
        result = decode(decoder, self._features, images, embeddings)
        self.generator.release_memory()
        return result

    def _batches(
        self, images: np.ndarray, keys: np.ndarray, samples: int, rewarded: bool = True
    ) -> Iterator[tuple[Features, Tensor, RewardBatch]]:
        """In parts that fit in memory."""
        size = max(1, self.generator.rows_at_once() // samples)
        all_keys = torch.tensor(keys, device=self._features.device)
        pseudo = self._pseudo_references(images, all_keys) if rewarded else {}
        for start in range(0, len(images), size):
            rows = images[start : start + size]
            features = self._features[torch.tensor(rows)]
            own = {n: pseudo[start + n] for n in range(len(rows)) if start + n in pseudo}
            yield features, all_keys[start : start + size], RewardBatch(rows, features.vectors, own)

    def _pseudo_references(self, images: np.ndarray, keys: Tensor) -> dict[int, Tensor]:
        """The reference model's samples for the uncaptioned images, by their place in `images`.

        G's own samples would not do: it would learn to agree with itself by saying little.
        """
        config, found = self._context.config, dict[int, Tensor]()
        places = torch.tensor(np.flatnonzero(images >= self._context.dataset.training_size))
        if not len(places) or not (config.reward.cider or config.reward.function):
            return found
        count = config.reward.pseudo_references
        with self._as_reference():
            for part in places.split(max(1, self.generator.rows_at_once() // count)):
                features = self._features[torch.tensor(images)[part]]
                part_keys = fold_in(keys[part], make_key("pseudo-references"))
                captions = self._sampler.roll_out(features, no_reward, part_keys, count).captions
                found.update(zip(part.tolist(), captions.clone(), strict=True))
        return found

    @torch.no_grad()
    def _log_ratios(self, features: Features, rollouts: Rollouts, keys: Tensor) -> Tensor:
        """Each token's log-probability under G less that under the reference [B, K, T], or NaN."""
        policy, ratios = self._context.config.policy, rollouts.log_probs + torch.nan
        measured = (keys % (1 if policy.kl_weight else _KL_INTERVAL) == 0).nonzero()[:, 0]
        if not len(measured):
            return ratios
        size = self.generator.images_per_backward(rollouts.captions)
        with self._as_reference():
            for part in measured.split(size):
                inputs = features.take(part), rollouts.captions[part]
                reference = self.generator.log_probs(*inputs, temperature=policy.temperature)
                ratios[part] = rollouts.log_probs[part] - reference.policy
        return ratios

    @contextmanager
    def _as_reference(self) -> Iterator[None]:
        """Swaps only the trainable weights, so a pre-trained base is not held twice."""
        weights = list(self.generator.trainable().values())
        own = [each.clone() for each in weights]
        copy_weights(weights, self.reference)
        try:
            yield
        finally:
            copy_weights(weights, own)
