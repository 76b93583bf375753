"""Weights on their way between actors."""

from typing import Generic, NamedTuple

import ray
import safetensors.torch
import torch

from rlcap.models.hardware import Model


class Weights(NamedTuple):
    version: int
    """How many updates made them."""
    content: bytes


def pack(model: torch.nn.Module, version: int, dtype: torch.dtype = torch.float32) -> Weights:
    # A copy of each tensor, since cuDNN keeps an LSTM's in one buffer and safetensors refuses that.
    state = {
        name: weights.detach().to("cpu", dtype, copy=True)
        for name, weights in model.named_parameters()
    }
    buffers = {name: values.cpu() for name, values in model.named_buffers()}
    return Weights(version, safetensors.torch.save(state | buffers))


def unpack(weights: Weights, model: torch.nn.Module) -> None:
    model.load_state_dict(safetensors.torch.load(weights.content))


class Replica(Generic[Model]):
    """A copy of a model that follows published weights, and fetches each version once."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._loaded: ray.ObjectRef | None = None
        self.version = -1

    def at(self, published: ray.ObjectRef) -> Model:
        if published != self._loaded:
            weights: Weights = ray.get(published)
            unpack(weights, self._model)
            self._loaded, self.version = published, weights.version
        return self._model
