"""What the encoder says of an image, as the other models take it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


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
