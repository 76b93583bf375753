"""Updates of G, and the average of its weights."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rlcap.generators.lstm.generator import Generator
from rlcap.models.features import Features
from rlcap.rl.losses import TrainBatch, generator_loss
from rlcap.runtime.cuda_graphs import CudaGraphed
from rlcap.runtime.devices import mixed_precision, on_cpu
from rlcap.runtime.errors import UserError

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
        self.dtype, self._horizon = dtype, horizon
        sizes = [weights.numel() for weights in self._weights]
        self._results = generator.word_bias.new_zeros(1 + sum(sizes))  # the gradient, then the loss
        for weights, gradient in zip(self._weights, self._results[:-1].split(sizes), strict=True):
            weights.grad = gradient.view_as(weights)
        self._differentiate = CudaGraphed(self._find_gradient)
        self._first_policy = list[Tensor]()
        self.updates = 0  # in the present stage

    def update(
        self,
        features: Features,
        lesson: TrainBatch,
        keys: Tensor,
        again: bool = False,
        all_reduce: Callable[[Tensor], None] | None = None,
    ) -> Tensor:
        """Returns the loss, for `read_losses`. Until then, the host need not wait for a GPU.

        `keys` [B] decide dropout. `again` marks a further pass over the last lesson. Where each
        learner has a part of the batch, `all_reduce` sums a tensor over them in place.
        """
        inputs = (part.to(self._results.device, non_blocking=True) for part in (keys, *lesson))
        policy = self._differentiate(*features, *inputs, *(self._first_policy if again else ()))
        if not again:
            self._first_policy = [policy]
        if all_reduce:
            all_reduce(self._results)
        return self._descend()

    def _find_gradient(
        self,
        vectors: Tensor,
        grids: Tensor,
        keys: Tensor,
        captions: Tensor,
        imitation: Tensor,
        advantages: Tensor,
        first_policy: Tensor | None = None,
    ) -> Tensor:
        with mixed_precision(captions.device, self.dtype):
            likelihood, policy = self.generator(Features(vectors, grids), captions, keys)
        lesson = TrainBatch(captions, imitation, advantages)
        loss = generator_loss(lesson, likelihood, policy, first_policy)
        parts = *torch.autograd.grad(loss, self._weights), loss.detach()
        torch.cat([part.flatten() for part in parts], out=self._results)
        return policy.detach()

    @torch.no_grad()
    def _descend(self) -> Tensor:
        gradient, loss = self._results[:-1], self._results[-1]
        norm = gradient.dot(gradient).sqrt()
        gradient /= (norm / _MOST_GRADIENT_NORM).clamp(min=1)
        self.optimizer.step()
        self.updates += 1
        # Early on, the average follows the last quarter of the updates.
        share = min(1, max(1 / self._horizon, 4 / self.updates))
        torch._foreach_lerp_(self._means, self._weights, share)
        return loss.where(norm.isfinite(), torch.nan)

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


def read_losses(losses: Sequence[Tensor]) -> list[float]:
    """The losses of some updates, after which G's weights are known to be usable."""
    figures = torch.stack(list(losses)).tolist()
    if not all(map(math.isfinite, figures)):
        raise UserError("G's gradient is not finite. Start a run with a lower learning rate.")
    return figures
