"""The actor that retrains D on fresh negatives and publishes its weights."""

from typing import Any

import numpy as np
import torch

from rlcap.config.settings import Config
from rlcap.distributed.resources import actor_device
from rlcap.runtime.devices import compute_dtype, configure_process
from rlcap.training.context import RunContext
from rlcap.training.discriminator_trainer import DiscriminatorTrainer
from rlcap.training.weights import Weights, as_safetensors, pack


class DiscriminatorActor:
    """Negatives come in parts, one from each rollout actor, with a caption for each image."""

    def start(self, config: Config, device: torch.device | None = None) -> None:
        """Begins a run with a new D."""
        self.job, self.device = RunContext(config), device or actor_device()
        self._dtype = compute_dtype(self.device, config.precision)
        self._batches = self.job.batches("discriminator")
        model = self.job.new_discriminator().to(self.device)
        self.trainer = DiscriminatorTrainer(
            model, self._dtype, *self.job.rates("discriminator"), config.discriminator.max_accuracy
        )

    def train(self, steps: range, threads: int, *negatives: np.ndarray) -> list[dict[str, float]]:
        """Makes one update a step."""
        configure_process(threads)
        sizes, figures = [len(self._batches[step]) for step in steps], []
        parts = torch.from_numpy(np.concatenate(negatives)).split(sizes)
        for step, generated in zip(steps, parts, strict=True):
            torch.manual_seed(self._batches.key(step))
            images = self._batches[step]
            human = self.job.corpus.every(torch.tensor(images))
            figures.append(self.trainer.update(self._vectors(images), human, generated))
        return figures

    def assess(self, *negatives: np.ndarray) -> dict[str, float]:
        """D's accuracy on the first validation images, which it never trains on."""
        generated, shares = torch.from_numpy(np.concatenate(negatives)), []
        batches = -(-len(generated) // self.job.batch_size)
        for places in torch.arange(len(generated)).tensor_split(batches):
            vectors = self._vectors(self.job.validation_rows[places.numpy()])
            human = self.job.held_out.every(places)
            shares.append(self.trainer.accuracies(vectors, human, generated[places]))
        return {name: float(np.mean([each[name] for each in shares])) for name in shares[0]}

    def _vectors(self, images: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(self.job.dataset.vectors[images])

    def publish(self) -> Weights:
        return pack(self.trainer.model.parameters(), self.trainer.updates, self._dtype)

    def export(self) -> bytes:
        return as_safetensors(self.trainer.model, self._dtype)

    def get_state(self) -> dict[str, Any]:
        return self.trainer.get_state()

    def set_state(self, state: dict[str, Any]) -> None:
        self.trainer.set_state(state)

    def __repr__(self) -> str:
        return "discriminator"  # its name in Ray's dashboard
