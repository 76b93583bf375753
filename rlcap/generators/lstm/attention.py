"""The LSTM's attention over an image's grid of features."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rlcap.generators.grouping import group_by_image
from rlcap.models.layers import Dropout, FeatureProjection, pad_rows


class GridAttention(nn.Module):
    """Multi-head attention, with any number of queries for each image."""

    def __init__(
        self, grid_shape: tuple[int, int], hidden: int, width: int, heads: int, dropout: float
    ) -> None:
        super().__init__()
        cells, channels = grid_shape
        self.heads = heads
        self.dropout = Dropout(dropout)
        self.cell = FeatureProjection(channels, width)
        self.place = nn.Parameter(0.2 * torch.randn(cells, width))  # the position embedding
        self.key_value = nn.Linear(width, 2 * width)
        self.query = nn.Linear(hidden, width)

    def keys_and_values(self, grids: Tensor, dropout_keys: Tensor | None) -> Tensor:
        """[B, N, C] -> [2, B, heads, N, E / heads]"""
        cells = self.dropout(F.gelu(self.cell(grids) + self.place), dropout_keys, "grid")
        memory = self.key_value(cells).unflatten(2, (2, self.heads, -1))
        return memory.permute(2, 0, 3, 1, 4).contiguous()

    def forward(
        self, memory: Tensor, images: Tensor, outputs: Tensor, rows_per_image: int
    ) -> Tensor:
        """Each of `outputs` [R, H] attends to the grid of its image in `images` [R]. Gives [R, E].

        Queries are grouped by image, since copying the keys to each row would cost more than the
        attention itself.
        """
        keys, values = memory
        groups = group_by_image(images, len(keys), rows_per_image)
        queries = self.query(pad_rows(outputs))[: len(images)] / keys.shape[-1] ** 0.5
        grouped = groups.gather(queries).unflatten(2, (self.heads, -1)).transpose(1, 2)
        # With so few keys, a CPU runs this several times as fast as the fused kernel.
        weights = (grouped @ keys.mT).softmax(dim=-1, dtype=keys.dtype)
        attended = weights @ values  # [B, heads, group size, E / heads]
        return groups.scatter(attended.transpose(1, 2).flatten(2))
