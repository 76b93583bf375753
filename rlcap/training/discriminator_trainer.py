"""Updates of D, behind a guard that keeps it from running away."""

import math
from typing import Any

import torch
from torch import Tensor

from rlcap.models.discriminator import Discriminator
from rlcap.rl.corpus import HumanCaptions
from rlcap.rl.losses import DiscriminatorLogits, discriminator_loss
from rlcap.runtime.cuda_graphs import CudaGraphed
from rlcap.runtime.devices import mixed_precision, on_cpu
from rlcap.runtime.errors import UserError


class DiscriminatorTrainer:
    """D skips a batch on which its accuracy is above `max_accuracy`.

    It gets there by being far ahead of G, whose captions would then all earn nothing, or by
    learning the training captions by heart.
    """

    def __init__(
        self,
        model: Discriminator,
        dtype: torch.dtype,
        learning_rate: float,
        weight_decay: float,
        max_accuracy: float | None,
    ) -> None:
        self.model, self._dtype, self._max_accuracy = model, dtype, max_accuracy or 1
        self.optimizer = torch.optim.AdamW(
            model.parameters(), learning_rate, weight_decay=weight_decay, fused=True
        )
        self._differentiate = CudaGraphed(self._find_gradient)
        self.updates = 0

    def update(self, vectors: Tensor, human: HumanCaptions, generated: Tensor) -> dict[str, float]:
        """Takes each image's vector [B, F], its human captions, and one of G's [B, T]."""
        self.model.train()
        figures, gradients = self._differentiate(*self._batch(vectors, human, generated))
        loss, accuracy = figures.tolist()
        if not math.isfinite(loss):
            raise UserError("D's loss is not finite. Start a run with a lower learning rate.")
        if not (skipped := accuracy > self._max_accuracy):
            for weights, gradient in zip(self.model.parameters(), gradients, strict=True):
                weights.grad = gradient
            self.optimizer.step()
            self.updates += 1
        return {"loss": loss, "accuracy": accuracy, "skipped": float(skipped)}

    def _find_gradient(self, *batch: Tensor) -> tuple[Tensor, list[Tensor]]:
        verdicts = self._judge(*batch)
        loss, right = discriminator_loss(verdicts, self.model.sees_image), verdicts.accuracies()
        figures = torch.stack([loss.detach(), (right["real"] + right["generated"]) / 2])
        gradients = torch.autograd.grad(loss, list(self.model.parameters()))
        return figures, [each.contiguous() for each in gradients]  # as the fused optimiser needs

    @torch.no_grad()
    def accuracies(
        self, vectors: Tensor, human: HumanCaptions, generated: Tensor
    ) -> dict[str, float]:
        """The share of real, generated and mismatched captions that D gets right."""
        self.model.eval()
        shares = self._judge(*self._batch(vectors, human, generated)).accuracies()
        return {name: share.item() for name, share in shares.items()}

    def _batch(self, vectors: Tensor, human: HumanCaptions, generated: Tensor) -> list[Tensor]:
        """On D's device, with the generated caption last among each image's."""
        device, (captions, present) = self.model.embedding.weight.device, human.writable()
        parts = vectors, torch.cat([captions, generated[:, None]], dim=1), present
        return [part.to(device, non_blocking=True) for part in parts]

    def _judge(self, vectors: Tensor, captions: Tensor, present: Tensor) -> DiscriminatorLogits:
        with mixed_precision(vectors.device, self._dtype):
            logits = self.model(captions.flatten(0, 1), vectors)
        logits = logits.unflatten(0, captions.shape[:2])
        return DiscriminatorLogits(logits[:, :-1], present, logits[:, -1].diagonal())

    def get_state(self) -> dict[str, Any]:
        state = {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
        return {**on_cpu(state), "updates": self.updates}

    def set_state(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(on_cpu(state["optimizer"]))
        self.updates = state["updates"]
