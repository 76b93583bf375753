"""The actor that retrains D on fresh negatives and publishes its weights."""

from typing import Any

import numpy as np

from rlcap.distributed.resources import actor_device
from rlcap.distributed.weights import PackedWeights, pack
from rlcap.models.weights import as_safetensors
from rlcap.runtime.devices import configure_process
from rlcap.training.context import RunContext
from rlcap.training.discriminator_worker import DiscriminatorWorker


class DiscriminatorActor:
    """A `DiscriminatorWorker` behind Ray. Negatives arrive in one part from each rollout actor."""

    def start_run(self, context: RunContext, max_length: int) -> None:
        # To find this length itself, the actor would have to import transformers for G's tokenizer.
        context.networks.max_length = max_length
        self._worker = DiscriminatorWorker(context, actor_device())
        self.trainer = self._worker.trainer

    def train(self, steps: range, threads: int, *negatives: np.ndarray) -> list[dict[str, float]]:
        configure_process(threads)
        return self._worker.train(steps, np.concatenate(negatives))

    def validate(self, *negatives: np.ndarray) -> dict[str, float]:
        return self._worker.validate(np.concatenate(negatives))

    def publish(self) -> PackedWeights:
        return pack(self.trainer.model.parameters(), self.trainer.updates, self.trainer.dtype)

    def export(self) -> bytes | None:
        """None until D has been updated, so that an untrained one never reranks captions."""
        if not self.trainer.updates:
            return None
        model = self.trainer.model
        weights, constants = dict(model.named_parameters()), dict(model.named_buffers())
        return as_safetensors(weights, constants, self.trainer.dtype)

    def get_state(self) -> dict[str, Any]:
        return self.trainer.get_state()

    def set_state(self, state: dict[str, Any]) -> None:
        self.trainer.set_state(state)

    def __repr__(self) -> str:
        return "discriminator"  # its name in Ray's dashboard
