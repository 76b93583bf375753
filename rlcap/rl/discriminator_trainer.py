"""Updates of D, behind a guard that keeps it from running away."""

from typing import Any

import torch
from torch import Tensor

from rlcap.errors import UserError
from rlcap.models.discriminator import Discriminator
from rlcap.models.hardware import mixed_precision, on_cpu
from rlcap.rl.corpus import HumanCaptions
from rlcap.rl.losses import Verdicts, discriminator_loss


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
        self.updates = 0

    def update(self, vectors: Tensor, human: HumanCaptions, generated: Tensor) -> dict[str, float]:
        """Takes each image's vector [B, F], its human captions, and one of G's [B, T]."""
        self.model.train()
        verdicts = self._judge(vectors, human, generated)
        loss, right = discriminator_loss(verdicts, self.model.sees_image), verdicts.accuracies()
        if not loss.isfinite():
            raise UserError("D's loss is not finite. Start a run with a lower learning rate.")
        accuracy = (right["real"] + right["generated"]).item() / 2
        if not (skipped := accuracy > self._max_accuracy):
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            self.updates += 1
        return {"loss": loss.item(), "accuracy": accuracy, "skipped": float(skipped)}

    @torch.no_grad()
    def accuracies(
        self, vectors: Tensor, human: HumanCaptions, generated: Tensor
    ) -> dict[str, float]:
        """The share of real, generated and mismatched captions that D gets right."""
        self.model.eval()
        shares = self._judge(vectors, human, generated).accuracies()
        return {name: share.item() for name, share in shares.items()}

    def _judge(self, vectors: Tensor, human: HumanCaptions, generated: Tensor) -> Verdicts:
        device, (captions, present) = self.model.embedding.weight.device, human.writable()
        captions = torch.cat([captions, generated[:, None]], dim=1).to(device)
        with mixed_precision(device, self._dtype):
            logits = self.model(captions.flatten(0, 1), vectors.to(device))
        logits = logits.unflatten(0, captions.shape[:2])
        return Verdicts(logits[:, :-1], present.to(device), logits[:, -1].diagonal())

    def get_state(self) -> dict[str, Any]:
        state = {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
        return {**on_cpu(state), "updates": self.updates}

    def set_state(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(on_cpu(state["optimizer"]))
        self.updates = state["updates"]
