"""Weights on their way between actors."""

from typing import NamedTuple

import ray
import safetensors.torch
import torch


class Weights(NamedTuple):
    version: int
    """The step of their stage before which they were taken."""
    content: bytes


def pack(model: torch.nn.Module, version: int, dtype: torch.dtype = torch.float32) -> Weights:
    # A copy of each tensor, since cuDNN keeps an LSTM's in one buffer and safetensors refuses that.
    state = {
        name: weights.detach().to("cpu", dtype, copy=True)
        for name, weights in model.named_parameters()
    }
    buffers = {name: values.cpu() for name, values in model.named_buffers()}
    return Weights(version, safetensors.torch.save(state | buffers))


def unpack(weights: Weights) -> dict[str, torch.Tensor]:
    return safetensors.torch.load(weights.content)


class Replica:
    """A copy of a model that follows published weights, and fetches each version once."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model
        self._loaded: ray.ObjectRef | None = None
        self.version = -1

    def follow(self, published: ray.ObjectRef) -> None:
        if published != self._loaded:
            weights: Weights = ray.get(published)
            self._model.load_state_dict(unpack(weights))
            self._loaded, self.version = published, weights.version
