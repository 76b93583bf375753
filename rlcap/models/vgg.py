"""timm's VGG, rearranged to give the same features with less traffic to memory."""

import torch
import torch.nn.functional as F
from timm.models.vgg import VGG
from torch import Tensor, nn

_AT_ONCE = 2  # photos, whose first maps fit a CPU's cache


def optimize_for_cpu(network: VGG) -> None:
    """For a CPU, and for photos whose last map is as large as the first dense layer's kernel."""
    layers = list(network.features)
    for place, layer in enumerate(layers):
        if isinstance(layer, nn.MaxPool2d):  # the two commute, and the ReLU then has less to do
            layers[place - 1 : place + 1] = _Halve(), layers[place - 1]
    network.features = _FewAtOnce(*layers)
    for name in ("fc1", "fc2"):
        setattr(network.pre_logits, name, _Dense(getattr(network.pre_logits, name)))


class _Halve(nn.Module):
    """Max pooling, without working out the indices that only training needs."""

    def forward(self, maps: Tensor) -> Tensor:
        maps = torch.maximum(maps[:, :, ::2], maps[:, :, 1::2])
        return torch.maximum(maps[..., ::2], maps[..., 1::2])


class _FewAtOnce(nn.Sequential):
    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([nn.Sequential.forward(self, part) for part in images.split(_AT_ONCE)])


class _Dense(nn.Module):
    """A convolution over a whole map. As one, its 100 million weights are reordered every call."""

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self._weight, self._bias = convolution.weight.permute(0, 2, 3, 1), convolution.bias

    def forward(self, maps: Tensor) -> Tensor:
        values = maps.permute(0, 2, 3, 1).flatten(1)
        return F.linear(values, self._weight.flatten(1), self._bias)[..., None, None]
