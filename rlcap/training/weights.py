"""Weights on their way between actors, and into a file."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import ray
import safetensors.torch
import torch
from torch import Tensor

from rlcap.runtime.devices import copy_weights


class Weights(NamedTuple):
    version: int
    """The step of their stage before which they were taken."""
    dtype: torch.dtype
    content: np.ndarray
    """The bytes of all parameters end to end, which cross to and from a GPU in one copy."""


@torch.no_grad()
def pack(parameters: Iterable[Tensor], version: int, dtype: torch.dtype) -> Weights:
    flat = torch.cat([each.flatten() for each in parameters]).to(dtype)
    return Weights(version, dtype, flat.view(torch.uint8).cpu().numpy())


class WeightSubscriber:
    """A copy of a model that follows published weights, and fetches each version once."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._model, self._own = model, list(model.parameters())
        self._loaded: ray.ObjectRef | None = None
        self.version = -1

    def follow(self, published: ray.ObjectRef) -> None:
        if published != self._loaded:
            weights: Weights = ray.get(published)
            flat = torch.tensor(weights.content, device=self._own[0].device).view(weights.dtype)
            parts = flat.split([each.numel() for each in self._own])
            copy_weights(self._model, map(Tensor.view_as, parts, self._own))
            self._loaded, self.version = published, weights.version


def as_safetensors(model: torch.nn.Module, dtype: torch.dtype = torch.float32) -> bytes:
    # A copy of each tensor, since cuDNN keeps an LSTM's in one buffer and safetensors refuses that.
    state = {
        name: weights.detach().to("cpu", dtype, copy=True)
        for name, weights in model.named_parameters()
    }
    buffers = {name: values.cpu() for name, values in model.named_buffers()}
    return safetensors.torch.save(state | buffers)
