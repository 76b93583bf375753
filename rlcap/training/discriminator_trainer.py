"""Gradient updates of D."""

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

    Such accuracy means that D is so far ahead that G's captions would all earn nothing, or that it
    has memorised the training captions.
    """

    def __init__(
        self,
        model: Discriminator,
        dtype: torch.dtype,
        learning_rate: float,
        weight_decay: float,
        max_accuracy: float | None,
    ) -> None:
        self.model, self.dtype, self._max_accuracy = model, dtype, max_accuracy or 1
        self.optimizer = torch.optim.AdamW(
            model.parameters(), learning_rate, weight_decay=weight_decay, fused=True
        )
        self._backward = CudaGraphed(self._forward_backward)
        self.updates = 0

    def update(self, vectors: Tensor, human: HumanCaptions, generated: Tensor) -> dict[str, float]:
        """Takes each image's vector [B, F], its human captions, and one of G's [B, T]."""
        self.model.train()
        metrics, gradients = self._backward(*self._inputs(vectors, human, generated))
        loss, accuracy = metrics.tolist()
        if not math.isfinite(loss):
            raise UserError(
                "The discriminator's loss is not finite. Start a run with a lower learning rate."
            )
        if not (skipped := accuracy > self._max_accuracy):
            for weights, gradient in zip(self.model.parameters(), gradients, strict=True):
                weights.grad = gradient
            self.optimizer.step()
            self.updates += 1
        return {"loss": loss, "accuracy": accuracy, "skipped": float(skipped)}

    def _forward_backward(self, *inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        logits = self._logits(*inputs)
        loss, accuracies = discriminator_loss(logits, self.model.sees_image), logits.accuracies()
        metrics = torch.stack([loss.detach(), (accuracies["real"] + accuracies["generated"]) / 2])
        if metrics.is_cpu and metrics[1].item() > self._max_accuracy:  # a CUDA graph cannot branch
            return metrics, []
        gradients = torch.autograd.grad(loss, list(self.model.parameters()))
        return metrics, [each.contiguous() for each in gradients]  # as the fused optimiser needs

    @torch.no_grad()
    def accuracies(
        self, vectors: Tensor, human: HumanCaptions, generated: Tensor
    ) -> dict[str, float]:
        """The share of real, generated and mismatched captions that D classifies correctly."""
        self.model.eval()
        shares = self._logits(*self._inputs(vectors, human, generated)).accuracies()
        return {name: share.item() for name, share in shares.items()}

    def _inputs(self, vectors: Tensor, human: HumanCaptions, generated: Tensor) -> list[Tensor]:
        """The batch on D's device. Each image's last caption is the generated one."""
        parts = vectors, torch.cat([human.captions, generated[:, None]], dim=1), human.mask
        return [part.to(self.model.embedding.weight.device, non_blocking=True) for part in parts]

    def _logits(self, vectors: Tensor, captions: Tensor, mask: Tensor) -> DiscriminatorLogits:
        with mixed_precision(vectors.device, self.dtype):
            logits = self.model(captions.flatten(0, 1), vectors)
        logits = logits.unflatten(0, captions.shape[:2])  # [B, K + 1, B]
        return DiscriminatorLogits(logits[:, :-1], mask, logits[:, -1].diagonal())

    def get_state(self) -> dict[str, Any]:
        state = {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
        return {**on_cpu(state), "updates": self.updates}

    def set_state(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(on_cpu(state["optimizer"]))
        self.updates = state["updates"]
