"""Gradient updates of G, and an exponential moving average (EMA) of its weights."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from rlcap.generators.interface import Generator
from rlcap.models.features import Features
from rlcap.rl.losses import TrainBatch, generator_loss
from rlcap.runtime.cuda_graphs import CudaGraphed
from rlcap.runtime.devices import copy_weights, mixed_precision, on_cpu
from rlcap.runtime.errors import UserError
from rlcap.runtime.halves import map_in_pairs
from rlcap.runtime.torch_internals import lerp_all

_MAX_GRADIENT_NORM = 1.0


class GeneratorTrainer:
    """Validation and saved models use `ema`, which averages over about `ema_horizon` updates.

    The EMA replaces learning-rate decay, which would make each epoch depend on how many follow it.
    Gradients are accumulated over parts of a batch with at most `micro_batch` images.
    `temperature` is that at which the policy is sampled.
    """

    def __init__(
        self,
        generator: Generator,
        dtype: torch.dtype,
        ema_horizon: int,
        learning_rate: float,
        weight_decay: float,
        micro_batch: int | None = None,
        temperature: float = 1,
    ) -> None:
        self.micro_batch, self._temperature = micro_batch, temperature
        self.generator, self.dtype, self._ema_horizon = generator, dtype, ema_horizon
        self.weights = generator.trainable()
        self.ema = {name: each.detach().clone() for name, each in self.weights.items()}
        self._parameters = list[Tensor](self.weights.values())
        self.optimizer = torch.optim.AdamW(
            self._parameters, learning_rate, (0.9, 0.99), weight_decay=weight_decay, fused=True
        )
        # One buffer holds all gradients and then the loss, so one all-reduce covers them.
        sizes = [each.numel() for each in self._parameters]
        self._buffer = torch.zeros(sum(sizes) + 1, device=generator.device)
        for each, gradient in zip(self._parameters, self._buffer[:-1].split(sizes), strict=True):
            each.grad = gradient.view_as(each)
        self._backward = CudaGraphed(self._forward_backward, generator.graphs_training)
        self._token_counts = torch.zeros(2, device=generator.device)  # clipped, and with advantage
        self.updates = 0  # in the current stage

    def update(
        self,
        features: Features,
        batch: TrainBatch,
        keys: Tensor | None = None,
        all_reduce: Callable[[Tensor], None] | None = None,
    ) -> Tensor:
        """Returns the loss as a tensor, so that the host does not wait for a GPU.

        `keys` [B] seed dropout. A batch with samples comes without them and gets no dropout, since
        the policy that sampled had none. `all_reduce` sums a tensor in place over the learners.
        """
        self.generator.train(keys is not None)
        if self.generator.fixed_shapes:
            batch = batch.trimmed()
        size = self.micro_batch or self.generator.images_per_backward(batch.captions)
        from_host = batch if keys is None else (*batch, keys)
        inputs = *features, *(x.to(self._buffer.device, non_blocking=True) for x in from_host)
        images = len(batch.captions)
        at_once = 1 if self.micro_batch else self.generator.backward_passes_at_once()
        count = min(images, at_once * math.ceil(images / size / at_once))
        parts = list(zip(*(x.tensor_split(count) for x in inputs), strict=True))
        self._buffer.zero_()
        for gradient_and_loss, token_counts in map_in_pairs(
            lambda part: self._backward(*part), parts, at_once
        ):
            self._buffer += gradient_and_loss
            self._token_counts += token_counts
        if all_reduce:
            all_reduce(self._buffer)
        return self._optimizer_step()

    def take_clipped_share(self) -> float:
        """The share of sampled tokens that the clipping gave no gradient, since the last call."""
        clipped, total = self._token_counts.tolist()
        self._token_counts.zero_()
        return clipped / max(total, 1)

    def _forward_backward(
        self,
        vectors: Tensor,
        grids: Tensor,
        captions: Tensor,
        nll_weights: Tensor,
        old_log_probs: Tensor,
        advantages: Tensor,
        keys: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        features, temperature = Features(vectors, grids), self._temperature if keys is None else 1
        with mixed_precision(captions.device, self.dtype):
            log_probs = self.generator.log_probs(features, captions, keys, temperature)
        batch = TrainBatch(captions, nll_weights, old_log_probs, advantages)
        loss, is_clipped = generator_loss(batch, log_probs)
        parts = *torch.autograd.grad(loss, self._parameters), loss.detach()
        token_counts = torch.stack([is_clipped.sum(), (advantages != 0).sum()])
        return torch.cat([part.flatten() for part in parts]), token_counts

    @torch.no_grad()
    def _optimizer_step(self) -> Tensor:
        gradient, loss = self._buffer[:-1], self._buffer[-1]
        norm = gradient.dot(gradient).sqrt()
        gradient /= (norm / _MAX_GRADIENT_NORM).clamp(min=1)
        self.optimizer.step()
        self.updates += 1
        # Early in a stage, the EMA covers about the last quarter of the updates.
        rate = min(1, max(1 / self._ema_horizon, 4 / self.updates))
        lerp_all(list(self.ema.values()), self._parameters, rate)
        return loss.where(norm.isfinite(), torch.nan)

    def restart(
        self, weights: Mapping[str, Tensor], learning_rate: float, weight_decay: float
    ) -> None:
        """Continues from `weights` with a new optimiser state and a new EMA."""
        self._load(weights, weights)
        self.optimizer.state.clear()
        for group in self.optimizer.param_groups:
            group.update(lr=learning_rate, weight_decay=weight_decay)
        self.updates = 0

    def get_state(self) -> dict[str, Any]:
        """The whole state, as tensors and plain values."""
        optimizer = self.optimizer.state_dict()
        state = {"generator": self.weights, "average": self.ema, "optimizer": optimizer}
        return {**on_cpu(state), "updates": self.updates}

    def set_state(self, state: dict[str, Any]) -> None:
        self._load(state["generator"], state["average"])
        self.optimizer.load_state_dict(on_cpu(state["optimizer"]))
        self.updates = state["updates"]

    def _load(self, weights: Mapping[str, Tensor], ema: Mapping[str, Tensor]) -> None:
        self.generator.load_weights(weights)
        copy_weights(self.ema.values(), (ema[name].to(self._buffer.device) for name in self.ema))


def read_losses(losses: Sequence[Tensor]) -> list[float]:
    """Copies the losses of some updates to the host, and checks that none of them diverged."""
    values = torch.stack(list(losses)).tolist()
    if not all(map(math.isfinite, values)):
        raise UserError(
            "The generator's gradient is not finite. Start a run with a lower learning rate."
        )
    return values
