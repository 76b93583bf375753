"""Layers that G and D share."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def round_size(size: int) -> int:
    """The next of a few round sizes: multiples of 8, and eight to each doubling above 64.

    A CPU compiles and caches a bfloat16 matrix product for each new shape, at about half the cost
    of running it. Batches that change size with every step would do little else.
    """
    return size + -size % (1 << max(3, size.bit_length() - 4))


def pad_rows(values: Tensor) -> Tensor:
    """Appends rows of zeros to `values` [..., rows, width], up to a round number of rows."""
    extra = round_size(values.shape[-2]) - values.shape[-2]
    return F.pad(values, (0, 0, 0, extra)) if extra else values


class Dropout(nn.Dropout):
    """Dropout that cuts each random 64-bit number into four, since CPUs draw them one by one."""

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or not self.p:
            return values
        if values.device.type != "cpu":
            return super().forward(values)
        bits = torch.empty(-(-values.numel() // 4), dtype=torch.int64, device=values.device)
        draws = bits.random_(-(2**63), None).view(torch.int16)[: values.numel()].view(values.shape)
        kept = draws >= int((self.p - 0.5) * 2**16)
        return values * kept.to(values.dtype).div_(1 - self.p)


class FeatureProjection(nn.Linear):
    """A linear layer on image features, which it first standardises as its training set was."""

    mean: Tensor
    scale: Tensor

    def __init__(self, channels: int, width: int, dropout: float = 0) -> None:
        super().__init__(channels, width)
        self.dropout = Dropout(dropout)
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("scale", torch.ones(channels))

    def fit(self, mean: list[float], scale: list[float]) -> None:
        self.mean.copy_(torch.tensor(mean))
        self.scale.copy_(torch.tensor(scale))

    def forward(self, features: Tensor) -> Tensor:
        standard = ((features - self.mean) / self.scale).to(self.weight.dtype)
        return super().forward(self.dropout(standard))
