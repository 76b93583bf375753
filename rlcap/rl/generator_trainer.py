"""Updates of G, and the average of its weights."""

import copy
from typing import Any

import torch
from torch import Tensor

from rlcap.errors import UserError
from rlcap.models.features import Features
from rlcap.models.generator import Generator
from rlcap.models.hardware import mixed_precision, on_cpu
from rlcap.models.replay import ReplayedWithGradients
from rlcap.rl.losses import Lesson, generator_loss

_MOST_GRADIENT_NORM = 1.0


class GeneratorTrainer:
    """Validation and saved models use `average`, a moving average over about `horizon` updates.

    It stands in for a decaying learning rate, which would tie every epoch to the total.
    """

    def __init__(
        self,
        generator: Generator,
        dtype: torch.dtype,
        horizon: int,
        learning_rate: float,
        weight_decay: float,
    ) -> None:
        self.generator, self.average = generator, copy.deepcopy(generator)
        self._weights = list[Tensor](generator.parameters())
        self._means = list[Tensor](self.average.parameters())
        self.optimizer = torch.optim.AdamW(
            self._weights, learning_rate, betas=(0.9, 0.99), weight_decay=weight_decay, fused=True
        )
        self._logprobs = ReplayedWithGradients(self._teacher_force, generator)
        self.dtype, self._horizon = dtype, horizon
        self._first_policy: Tensor | None = None
        self.updates = 0  # in the present stage

    def update(self, features: Features, lesson: Lesson, again: bool = False) -> float:
        loss = self.loss(features, lesson, again)
        self.optimizer.zero_grad()
        loss.backward()
        self.apply_gradients()
        return loss.item()

    def loss(self, features: Features, lesson: Lesson, again: bool = False) -> Tensor:
        """`again` marks a further pass over the last lesson, with the same seed for dropout."""
        lesson = Lesson(*(part.to(features.vectors.device) for part in lesson))
        likelihood, policy = self._logprobs(*features, lesson.captions)
        if not again:
            self._first_policy = policy.detach().clone()
        return generator_loss(lesson, likelihood, policy, self._first_policy if again else None)

    def _teacher_force(
        self, generator: Generator, vectors: Tensor, grids: Tensor, captions: Tensor
    ) -> tuple[Tensor, Tensor]:
        with mixed_precision(captions.device, self.dtype):
            return generator(Features(vectors, grids), captions)

    @torch.no_grad()
    def apply_gradients(self) -> None:
        norm = torch.nn.utils.clip_grad_norm_(self._weights, _MOST_GRADIENT_NORM)
        if not norm.isfinite():
            raise UserError("G's gradient is not finite. Start a run with a lower learning rate.")
        self.optimizer.step()
        self.updates += 1
        # Early on, the average follows the last quarter of the updates.
        share = min(1, max(1 / self._horizon, 4 / self.updates))
        torch._foreach_lerp_(self._means, self._weights, share)

    def restart(
        self, weights: dict[str, Tensor], learning_rate: float, weight_decay: float
    ) -> None:
        """Goes on from `weights` with a fresh optimiser."""
        self.generator.load_state_dict(weights)
        self.average.load_state_dict(weights)
        self.optimizer.state.clear()
        for group in self.optimizer.param_groups:
            group.update(lr=learning_rate, weight_decay=weight_decay)
        self.updates = 0

    def get_state(self) -> dict[str, Any]:
        """The whole state, as tensors and plain values."""
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        return {**on_cpu(parts), "updates": self.updates}

    def set_state(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(on_cpu(state[name]))
        self.updates = state["updates"]

    def _parts(self) -> dict[str, Any]:
        return {"generator": self.generator, "average": self.average, "optimizer": self.optimizer}
