"""What the encoder says of an image, as the other models take it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn


class Features(NamedTuple):
    vectors: Tensor  # [B, F]
    grids: Tensor  # [B, N, C]


@dataclass(frozen=True)
class StoredFeatures:
    """A dataset's features, which stay in their memory map until a batch asks for them."""

    vectors: np.ndarray  # [I, F]
    grids: np.ndarray  # [I, N, C]
    device: torch.device

    def __len__(self) -> int:
        return len(self.vectors)

    def __getitem__(self, images: Tensor) -> Features:
        rows = images.cpu().numpy()
        vectors, grids = torch.from_numpy(self.vectors[rows]), torch.from_numpy(self.grids[rows])
        return Features(vectors.to(self.device), grids.to(self.device))


class Standardise(nn.Module):
    """Centres and scales each channel. A model carries these figures, so it needs no dataset."""

    mean: Tensor
    scale: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("scale", torch.ones(channels))

    def fit(self, mean: list[float], scale: list[float]) -> None:
        self.mean.copy_(torch.tensor(mean))
        self.scale.copy_(torch.tensor(scale))

    def forward(self, features: Tensor) -> Tensor:
        return (features.to(self.mean.dtype) - self.mean) / self.scale
