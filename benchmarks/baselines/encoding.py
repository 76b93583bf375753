"""VGG16's last hidden layer, from torchvision's network and a DataLoader."""

from collections.abc import Sequence
from pathlib import Path

import torch
import torchvision
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms


class _Photos(Dataset):
    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        normalise = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        steps = transforms.Resize((224, 224)), transforms.ToTensor(), normalise
        self._transform = transforms.Compose(steps)

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> Tensor:
        return self._transform(Image.open(self._paths[index]).convert("RGB"))


def torchvision_vgg16(timm_weights: dict[str, Tensor]) -> nn.Module:
    network = torchvision.models.vgg16()
    del network.classifier[-1]
    for own, weights in zip(network.parameters(), timm_weights.values(), strict=True):
        own.data = weights.float().reshape(own.shape).contiguous()
    return network.eval()


@torch.no_grad()
def encode(network: nn.Module, paths: Sequence[Path], batch_size: int) -> Tensor:
    device = next(network.parameters()).device
    batches = DataLoader(_Photos(paths), batch_size, num_workers=min(8, torch.get_num_threads()))
    return torch.cat([network(batch.to(device)).cpu() for batch in batches])
