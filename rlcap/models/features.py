"""What the encoder says of an image, as the other models take it."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_SHARE_OF_A_GPU = 0.25  # of its free memory, since other actors and trials use the card too


class Features(NamedTuple):
    vectors: Tensor  # [B, F]
    grids: Tensor  # [B, N, C]

    def take(self, images: Tensor) -> "Features":
        images = images.to(self.vectors.device, non_blocking=True)
        return Features(*(part.index_select(0, images) for part in self))


class StoredFeatures:
    """A dataset's features. A GPU holds them all if it has room, and otherwise they stay in their
    memory map, which the processes of a node share, until a batch asks for them.
    """

    def __init__(self, vectors: np.ndarray, grids: np.ndarray, device: torch.device) -> None:
        self._arrays, self.device = (vectors, grids), device  # [I, F] and [I, N, C]

    def __getitem__(self, images: Tensor) -> Features:
        if self._resident:
            return self._resident.take(images)
        rows = images.cpu().numpy()
        return Features(*(torch.from_numpy(part[rows]).to(self.device) for part in self._arrays))

    @cached_property
    def _resident(self) -> Features | None:
        size = sum(part.nbytes for part in self._arrays)
        if self.device.type != "cuda" or size > _SHARE_OF_A_GPU * torch.cuda.mem_get_info()[0]:
            return None
        return Features(*(torch.tensor(part, device=self.device) for part in self._arrays))
