"""The encoder's output for a batch of images, and for a whole dataset."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rlcap.runtime.errors import UserError

_GRID_SIDE = 6
_MAX_GPU_SHARE = 0.25  # of its free memory, since other actors and trials use the card too


class Features(NamedTuple):
    vectors: Tensor  # [B, F]
    grids: Tensor  # [B, N, C]

    def take(self, images: Tensor) -> Features:
        images = images.to(self.vectors.device, non_blocking=True)
        return Features(*(part.index_select(0, images) for part in self))


class StoredFeatures:
    """A dataset's features, indexed by row.

    They are copied to the GPU once if they fit. Otherwise each batch is read from the dataset's
    memory map, which the processes of a node share.
    """

    def __init__(self, vectors: np.ndarray, grids: np.ndarray, device: torch.device) -> None:
        self._arrays, self.device = (vectors, grids), device  # [I, F] and [I, N, C]

    def __getitem__(self, images: Tensor) -> Features:
        if self._on_gpu:
            return self._on_gpu.take(images)
        rows = images.cpu().numpy()
        return Features(*(torch.from_numpy(part[rows]).to(self.device) for part in self._arrays))

    @cached_property
    def _on_gpu(self) -> Features | None:
        size = sum(part.nbytes for part in self._arrays)
        if self.device.type != "cuda" or size > _MAX_GPU_SHARE * torch.cuda.mem_get_info()[0]:
            return None
        return Features(*(torch.tensor(part, device=self.device) for part in self._arrays))


def pool_grid(maps: Tensor) -> Tensor:
    """Feature maps [B, C, height, width] as the grid [B, N, C] that the LSTM attends over."""
    return F.adaptive_avg_pool2d(maps.float(), _GRID_SIDE).flatten(2).mT


def directions(embeddings: Tensor) -> Tensor:
    """An image-text model's embeddings [B, D], in float32 and scaled to unit length."""
    return F.normalize(embeddings.float())


def as_float16(features: Features, encoder: str) -> Features:
    """The features as a dataset stores them."""
    halved = Features(*(part.half().contiguous() for part in features))
    if not all(part.isfinite().all() for part in halved):
        raise UserError(f"{encoder}'s features overflow 16 bits. Choose another encoder.")
    return halved
