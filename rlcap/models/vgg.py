"""timm's VGG, rearranged to give the same features with less arithmetic and memory traffic."""

import torch
import torch.nn.functional as F
from timm.models.vgg import VGG
from torch import Tensor, nn

from rlcap.models.winograd import WinogradConv

_CHUNK = 2  # photos at once, so that the first feature maps fit a CPU's cache
_CHUNKED_BLOCKS = 3  # later blocks are bound by reading their weights, and take the whole batch
_WINOGRAD_CHANNELS = 128  # with fewer input channels, its transforms cost more than it saves


def optimize_for_cpu(network: VGG) -> None:
    """Changes the network in place. It then takes only photos of its own size, 224 px."""
    layers = list(network.features)
    block_ends = []
    for index, layer in enumerate(layers):
        if isinstance(layer, nn.MaxPool2d):  # pooling commutes with the ReLU, so pool first
            layers[index - 1 : index + 1] = _MaxPool(), layers[index - 1]
            block_ends.append(index + 1)
        elif isinstance(layer, nn.Conv2d) and _suits_winograd(layer):
            layers[index] = WinogradConv(layer)
    end = block_ends[_CHUNKED_BLOCKS - 1]
    network.features = nn.Sequential(_ChunkedSequential(*layers[:end]), *layers[end:])
    for name in ("fc1", "fc2"):
        setattr(network.pre_logits, name, _Dense(getattr(network.pre_logits, name)))


def _suits_winograd(layer: nn.Conv2d) -> bool:
    return layer.weight.dtype == torch.float32 and layer.in_channels >= _WINOGRAD_CHANNELS


class _MaxPool(nn.Module):
    """Max pooling, without working out the indices that only training needs."""

    def forward(self, maps: Tensor) -> Tensor:
        maps = torch.maximum(maps[:, :, ::2], maps[:, :, 1::2])
        return torch.maximum(maps[..., ::2], maps[..., 1::2])


class _ChunkedSequential(nn.Sequential):
    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([nn.Sequential.forward(self, part) for part in images.split(_CHUNK)])


class _Dense(nn.Module):
    """A convolution over the whole map, as a linear layer, which need not reorder its weights."""

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self._weight, self._bias = convolution.weight.permute(0, 2, 3, 1), convolution.bias

    def forward(self, maps: Tensor) -> Tensor:
        values = maps.permute(0, 2, 3, 1).flatten(1)
        return F.linear(values, self._weight.flatten(1), self._bias)[..., None, None]
