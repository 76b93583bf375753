"""A 3x3 convolution with a quarter of the multiplications: Winograd's F(4x4, 3x3).

A filter and a 6x6 tile of the input are read as polynomials. Their product takes one multiplication
at each of 6x6 points, and gives a 4x4 tile of the output.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_POINTS = (0, 1, -1, 2, -2)  # the sixth point is infinity
_KERNEL, _OUT, _IN = 3, 4, 6


class WinogradConv(nn.Module):
    """Replaces a frozen float32 convolution with a 3x3 kernel, a stride of 1 and a padding of 1.

    The result is within about 1e-4 of its own standard deviation. bfloat16 would lose too much.
    """

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        assert convolution.bias is not None
        weight = convolution.weight.detach().permute(2, 3, 1, 0).flatten(0, 1)  # [9, C, O]
        self._weight = torch.tensordot(_on_both_axes(_evaluation(_KERNEL)), weight, dims=1)
        self._bias = convolution.bias.detach()
        self._to_points = _on_both_axes(_evaluation(_IN).inverse().T)  # [36, 36]
        self._from_points = _on_both_axes(_evaluation(_OUT).T)  # [16, 36]

    def forward(self, maps: Tensor) -> Tensor:
        """[B, C, H, W] to [B, O, H, W]. It is quickest with the channels last in memory."""
        count, channels, height, width = maps.shape
        padding = 0, 0, 1, 1 + -width % _OUT, 1, 1 + -height % _OUT
        padded = F.pad(maps.permute(0, 2, 3, 1), padding)
        tiles = padded.unfold(1, _IN, _OUT).unfold(2, _IN, _OUT)  # [B, rows, columns, C, 6, 6]
        rows, columns = tiles.shape[1:3]
        at_points = self._to_points @ tiles.permute(4, 5, 0, 1, 2, 3).reshape(_IN**2, -1)
        products = at_points.view(_IN**2, -1, channels) @ self._weight  # [36, tiles, O]
        tiles = (self._from_points @ products.flatten(1)).view(_OUT, _OUT, count, rows, columns, -1)
        output = tiles.permute(2, 3, 0, 4, 1, 5).reshape(count, _OUT * rows, _OUT * columns, -1)
        return output[:, :height, :width].add_(self._bias).permute(0, 3, 1, 2)


def _evaluation(size: int) -> Tensor:
    """The matrix [6, size] that takes a polynomial's coefficients to its values at the points."""
    powers = torch.tensor(_POINTS, dtype=torch.float64)[:, None] ** torch.arange(size)
    return torch.cat([powers, torch.eye(size)[-1:]])


def _on_both_axes(matrix: Tensor) -> Tensor:
    """The matrix that applies `matrix` to the rows and to the columns of a flattened tile."""
    return torch.kron(matrix.contiguous(), matrix.contiguous()).float()
