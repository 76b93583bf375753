"""A learner's work, without Ray: from a step's number to an update of G."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from rlcap.data.vocabulary import END
from rlcap.generators.interface import Generator
from rlcap.rl.corpus import HumanCaptions
from rlcap.rl.estimators import center_over_batch
from rlcap.rl.losses import Samples, TrainBatch, make_train_batch
from rlcap.runtime.devices import compute_dtype
from rlcap.runtime.rng import fold_in, make_key
from rlcap.training.context import RunContext
from rlcap.training.generator_trainer import GeneratorTrainer
from rlcap.training.optimizers import optimizer_settings
from rlcap.training.prefetch import Arrays

_EMA_PASSES = 2  # over the training images


class Shard(NamedTuple):
    """One learner's part in data-parallel training."""

    rank: int = 0
    world_size: int = 1
    all_reduce: Callable[[Tensor], None] | None = None


class GeneratorWorker:
    def __init__(self, context: RunContext, generator: Generator) -> None:
        self._context, data, self.shard = context, context.data, Shard()
        self._features = data.features(generator.device)
        self._batches = {stage: data.batches(stage) for stage in ("likelihood", "policy")}
        self.trainer = GeneratorTrainer(
            generator,
            compute_dtype(generator.device, context.config.precision),
            _EMA_PASSES * data.batches_per_pass,
            *optimizer_settings(context, "pretraining"),
            context.config.resources.micro_batch,
            context.config.policy.temperature,
        )

    def update(self, step: int, rollouts: Arrays | None = None) -> Tensor:
        """Trains on a step's images, by policy gradient if it has `rollouts`. Returns the loss.

        Tokens are weighted for the whole batch, so the shards' gradients add up to its gradient.
        """
        batches = self._batches["policy" if rollouts else "likelihood"]
        policy = self._context.config.policy
        images, key = torch.tensor(batches[step]), batches.key(step)
        whole = images, *self._train_batch(images, key, rollouts)
        images, *batch = (x.tensor_split(self.shard.world_size)[self.shard.rank] for x in whole)
        features = self._features[images]
        keys = None if rollouts else fold_in(make_key(key, "dropout"), images)
        for _ in range(policy.passes if rollouts and policy.estimator == "ppo" else 1):
            loss = self.trainer.update(features, TrainBatch(*batch), keys, self.shard.all_reduce)
        return loss

    def _train_batch(self, images: Tensor, key: int, rollouts: Arrays | None) -> TrainBatch:
        """All of the images' human captions or, next to samples, one of each that has any."""
        corpus = self._context.corpora.generator
        if not rollouts:
            return make_train_batch(corpus.all_captions(images), None)
        policy = self._context.config.policy
        sampled, log_probs, advantages = (torch.tensor(rollouts[name]) for name in Samples._fields)
        advantages = center_over_batch(policy.estimator, sampled, advantages)
        samples = Samples(sampled, log_probs, advantages)
        if not (weight := policy.likelihood_weight):
            return make_train_batch(None, samples)
        captioned = images < self._context.dataset.training_size
        captions = corpus.random_caption(images * captioned, key).captions
        human = HumanCaptions(captions.where(captioned[:, None, None], END), captioned[:, None])
        return make_train_batch(human, samples, weight)
