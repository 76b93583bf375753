"""Weights on their way between actors."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import ray
import torch
from torch import Tensor

from rlcap.runtime.devices import copy_weights


class PackedWeights(NamedTuple):
    version: int
    """How many steps of their stage they have been trained for."""
    dtype: torch.dtype
    content: np.ndarray
    """The bytes of all parameters end to end, so they move to or from a GPU in one copy."""


@torch.no_grad()
def pack(parameters: Iterable[Tensor], version: int, dtype: torch.dtype) -> PackedWeights:
    flat = torch.cat([each.flatten() for each in parameters]).to(dtype)
    return PackedWeights(version, dtype, flat.view(torch.uint8).cpu().numpy())


class WeightSubscriber:
    """Copies published weights into some parameters. It fetches each version only once."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self._parameters = list(parameters)
        self._loaded: ray.ObjectRef | None = None
        self.version = -1

    def load(self, published: ray.ObjectRef) -> None:
        if published != self._loaded:
            weights: PackedWeights = ray.get(published)
            flat = torch.tensor(weights.content, device=self._parameters[0].device)
            parts = flat.view(weights.dtype).split([each.numel() for each in self._parameters])
            shaped = map(Tensor.view_as, parts, self._parameters, strict=True)
            copy_weights(self._parameters, shaped)
            self._loaded, self.version = published, weights.version
