"""The discriminator actor's work, without Ray: retraining D on G's latest captions."""

import math

import numpy as np
import torch
from torch import Tensor

from rlcap.rl.corpus import Corpus, HumanCaptions
from rlcap.runtime.devices import compute_dtype
from rlcap.training.context import RunContext
from rlcap.training.discriminator_trainer import DiscriminatorTrainer
from rlcap.training.optimizers import optimizer_settings


class DiscriminatorWorker:
    """`negatives` [R, T] are G's captions as word ids, one for each image."""

    def __init__(self, context: RunContext, device: torch.device) -> None:
        self._context, self._batches = context, context.data.batches("discriminator")
        self.trainer = DiscriminatorTrainer(
            context.networks.new_discriminator().to(device),
            compute_dtype(device, context.config.precision),
            *optimizer_settings(context, "discriminator"),
            context.config.discriminator.max_accuracy,
        )

    def train(self, steps: range, negatives: np.ndarray) -> list[dict[str, float]]:
        """Makes one update for each step, and returns the metrics of each."""
        sizes, metrics = [len(self._batches[step]) for step in steps], []
        for step, generated in zip(steps, torch.tensor(negatives).split(sizes), strict=True):
            torch.manual_seed(self._batches.key(step))  # for dropout
            images = self._batches[step]
            human = self._human(self._context.corpora.discriminator, torch.tensor(images))
            metrics.append(self.trainer.update(self._vectors(images), human, generated))
        return metrics

    def validate(self, negatives: np.ndarray) -> dict[str, float]:
        """D's accuracies on the first validation images, which it never trains on."""
        data, generated, results = self._context.data, torch.tensor(negatives), []
        batches = math.ceil(len(generated) / data.batch_size)
        for indices in torch.arange(len(generated)).tensor_split(batches):
            vectors = self._vectors(data.validation_rows[indices.numpy()])
            human = self._human(self._context.corpora.held_out, indices)
            results.append(self.trainer.accuracies(vectors, human, generated[indices]))
        return {name: float(np.mean([each[name] for each in results])) for name in results[0]}

    def _human(self, corpus: Corpus, images: Tensor) -> HumanCaptions:
        """An LSTM writes only known words, so an unknown one would reveal a caption as human."""
        human = corpus.all_captions(images)
        return human if self._context.networks.pretrained else human.without_unknown_words()

    def _vectors(self, images: np.ndarray) -> Tensor:
        return torch.from_numpy(self._context.data.dataset.vectors[images])
