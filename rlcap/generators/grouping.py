"""Rows arranged by image, so that all of an image's queries can attend to one copy of its keys."""

from typing import NamedTuple

import torch
from torch import Tensor

from rlcap.models.layers import round_size
from rlcap.runtime.devices import has_fixed_shapes


class Groups(NamedTuple):
    """Each image has `size` slots, and each row has one of its image's slots."""

    slots: Tensor  # [R]
    images: int
    size: int

    def gather(self, rows: Tensor) -> Tensor:
        """[R, ...] -> [B, size, ...], with zeros in the unused slots."""
        grouped = rows.new_zeros(self.images * self.size, *rows.shape[1:])
        return grouped.index_copy_(0, self.slots, rows).unflatten(0, (self.images, self.size))

    def scatter(self, grouped: Tensor) -> Tensor:
        """[B, size, ...] -> [R, ...]"""
        return grouped.flatten(0, 1).index_select(0, self.slots)


def group_by_image(images: Tensor, count: int, rows_per_image: int) -> Groups:
    """`images` [R] gives each row's image, of `count`. None has over `rows_per_image` rows."""
    ascending, order = images.sort(stable=True)
    ranks = torch.arange(len(images), device=images.device)
    ranks -= torch.searchsorted(ascending, ascending)
    size = rows_per_image
    if not has_fixed_shapes(images.device):
        size = int(ranks.max()) + 1
        size = min(round_size(size), 1 << (size - 1).bit_length())
    return Groups(torch.empty_like(order).scatter_(0, order, ascending * size + ranks), count, size)
