"""The actor that retrains D on fresh negatives and publishes its weights."""

from typing import Any

import numpy as np
import torch

from rlcap.config import Config
from rlcap.models.hardware import compute_dtype, mixed_precision, on_cpu
from rlcap.rl.losses import discriminator_loss
from rlcap.training.job import Job
from rlcap.training.resources import actor_device
from rlcap.training.weights import Weights, pack


class DiscriminatorActor:
    def __init__(self, config: Config, threads: int) -> None:
        torch.set_num_threads(threads)
        self.job, self.device = Job(config), actor_device()
        self.dtype = compute_dtype(self.device, config.precision)
        self.batches = self.job.batches("discriminator")
        self.model = self.job.new_discriminator().to(self.device)
        self.optimizer = torch.optim.Adam(
            self.model.parameters(), config.discriminator.learning_rate, fused=True
        )
        self.updates = 0

    def train(self, steps: range, negatives: np.ndarray) -> list[dict[str, float]]:
        """Makes one update a step. `negatives` has a caption for each image of those batches."""
        sizes = [len(self.batches[step]) for step in steps]
        batches = zip(steps, torch.tensor(negatives).split(sizes), strict=True)
        return [self._update(step, generated) for step, generated in batches]

    def _update(self, step: int, generated: torch.Tensor) -> dict[str, float]:
        torch.manual_seed(self.batches.key(step))
        images = self.batches[step]
        kept, human = self.job.corpus.one_each(torch.tensor(images), writable=True)
        if not len(kept):
            return {}
        vectors = torch.from_numpy(self.job.dataset.vectors[images[kept.numpy()]])
        inputs = (each.to(self.device) for each in (vectors, human, generated[kept]))
        with mixed_precision(self.device, self.dtype):
            loss, accuracy = discriminator_loss(self.model, *inputs)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.updates += 1
        return {"discriminator/loss": loss.item(), "discriminator/accuracy": accuracy.item()}

    def publish(self) -> Weights:
        return pack(self.model, self.updates, self.dtype)

    def get_state(self) -> dict[str, Any]:
        state = {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
        return {**on_cpu(state), "updates": self.updates}

    def set_state(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.updates = state["updates"]
