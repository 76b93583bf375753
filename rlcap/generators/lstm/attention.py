"""How G looks at the parts of an image."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rlcap.models.layers import Dropout, FeatureProjection, pad_rows, round_size
from rlcap.runtime.devices import has_fixed_shapes


class GridAttention(nn.Module):
    """Attention over an image's grid, for any number of queries to each image."""

    def __init__(
        self, grid_shape: tuple[int, int], hidden: int, width: int, heads: int, dropout: float
    ) -> None:
        super().__init__()
        cells, channels = grid_shape
        self.heads = heads
        self.dropout = Dropout(dropout)
        self.cell = FeatureProjection(channels, width)
        self.place = nn.Parameter(0.2 * torch.randn(cells, width))
        self.key_value = nn.Linear(width, 2 * width)
        self.query = nn.Linear(hidden, width)

    def remember(self, grids: Tensor, keys: Tensor | None) -> Tensor:
        cells = self.dropout(F.gelu(self.cell(grids) + self.place), keys, "grid")
        memory = self.key_value(cells).unflatten(2, (2, self.heads, -1))
        return memory.permute(2, 0, 3, 1, 4).contiguous()

    def forward(self, memory: Tensor, images: Tensor, outputs: Tensor, most: int) -> Tensor:
        """What each of `outputs` [R, H] reads from its image's grid [R, E].

        The queries go to their image's keys, since copying keys to every row costs more than
        the attention itself. No image has over `most` of them.
        """
        keys, values = memory
        ascending, order = images.sort(stable=True)
        ranks = torch.arange(len(images), device=images.device)
        ranks -= torch.searchsorted(ascending, ascending)
        if not has_fixed_shapes(images.device):
            most = int(ranks.max()) + 1
            most = min(round_size(most), 1 << (most - 1).bit_length())
        seats = torch.empty_like(order).scatter_(0, order, ascending * most + ranks)
        queries = self.query(pad_rows(outputs))[: len(images)] / keys.shape[-1] ** 0.5
        grouped = queries.new_zeros(len(keys) * most, queries.shape[1]).index_copy_(
            0, seats, queries
        )
        grouped = grouped.view(len(keys), most, self.heads, -1).transpose(1, 2)
        # For so few keys, a CPU runs this several times as fast as the fused kernel.
        weights = (grouped @ keys.mT).softmax(dim=-1, dtype=keys.dtype)
        read = weights @ values  # [B, heads, most, E / heads]
        return read.transpose(1, 2).reshape(len(keys) * most, -1).index_select(0, seats)
