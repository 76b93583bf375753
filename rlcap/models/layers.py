"""Layers that G and D share."""

from collections.abc import Mapping
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rlcap.runtime.rng import make_key

_MASKS = 2**18


def round_size(size: int) -> int:
    """Rounds up to a multiple of 8 and, above 64, to one of eight sizes between powers of two.

    A CPU compiles a bfloat16 matrix product for each new shape, which takes about half as long as
    running it. With few distinct sizes, the compiled kernels are reused.
    """
    return size + -size % (1 << max(3, size.bit_length() - 4))


def pad_rows(values: Tensor) -> Tensor:
    """Appends rows of zeros to `values` [..., rows, width], up to a round number of rows."""
    extra = round_size(values.shape[-2]) - values.shape[-2]
    return F.pad(values, (0, 0, 0, extra)) if extra else values


class Dropout(nn.Module):
    """Dropout in which each row's mask depends only on that row's key, not on its batch.

    A mask is a slice of one long random vector, which is also much faster than drawing it anew.
    """

    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = p

    def forward(self, values: Tensor, keys: Tensor | None = None, use: object = None) -> Tensor:
        """`use` names the layer, so that layers given the same `keys` [R] get different masks.

        Without keys, torch's global generator draws them.
        """
        if not self.training or not self.p:
            return values
        if keys is None:
            keys = torch.randint(_MASKS, values.shape[:1], device=values.device)
        masks = _masks(self.p, values.shape[1:].numel(), use, values.dtype, values.device)
        return values * masks[keys % _MASKS].view(values.shape)


@cache  # never freed, since a recorded CUDA graph may read them
def _masks(p: float, width: int, use: object, dtype: torch.dtype, device: torch.device) -> Tensor:
    rng = torch.Generator().manual_seed(make_key("dropout", width, use))
    kept = torch.rand(_MASKS + width, generator=rng) >= p
    return (kept / (1 - p)).to(device, dtype).unfold(0, width, 1)


class FeatureProjection(nn.Linear):
    """A linear layer on image features, which it standardises by the training set's moments."""

    mean: Tensor
    scale: Tensor

    def __init__(self, channels: int, width: int, dropout: float = 0) -> None:
        super().__init__(channels, width)
        self.dropout = Dropout(dropout)
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("scale", torch.ones(channels))

    def fit(self, moments: Mapping[str, list[float]], name: str) -> None:
        """Takes a dataset's moments of its `vector` or `grid` features."""
        self.mean.copy_(torch.tensor(moments[f"{name}_mean"]))
        self.scale.copy_(torch.tensor(moments[f"{name}_scale"]))

    def forward(self, features: Tensor, keys: Tensor | None = None) -> Tensor:
        standard = ((features - self.mean) / self.scale).to(self.weight.dtype)
        return super().forward(self.dropout(standard, keys, "features"))
