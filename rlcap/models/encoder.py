"""A frozen, pre-trained timm backbone that turns pixels into a vector and a grid of features."""

import math

import timm
import torch
import torch.nn.functional as F
from torch import Tensor

from rlcap.models.encoder_names import encoder_name
from rlcap.models.features import Features
from rlcap.models.hardware import compute_dtype

GRID_SIDE = 6


class Encoder:
    def __init__(self, name: str, device: torch.device) -> None:
        self.name = encoder_name(name)
        self.device, self.dtype = device, compute_dtype(device)
        # DINOv2's own 518 px would cost seven times as much.
        options = {"img_size": 224} if "dinov2" in self.name else {}
        network = timm.create_model(self.name, pretrained=True, num_classes=0, **options)
        self.network = network.eval().to(device, self.dtype, memory_format=torch.channels_last)
        self.size: int = options.get("img_size", network.pretrained_cfg["input_size"][-1])
        self._mean, self._std = (
            255 * torch.tensor(network.pretrained_cfg[key], device=device)
            for key in ("mean", "std")
        )

    @torch.inference_mode()
    def __call__(self, pixels: Tensor) -> Features:
        """Encodes RGB bytes [B, size, size, 3] as float16 features."""
        images = ((pixels.to(self.device) - self._mean) / self._std).to(self.dtype)
        maps = self.network.forward_features(images.permute(0, 3, 1, 2))
        vectors = self.network.forward_head(maps, pre_logits=True)
        if maps.ndim == 3:  # a transformer's tokens [B, prefix + patches, C]
            patches = maps[:, getattr(self.network, "num_prefix_tokens", 0) :].float()
            vectors = torch.cat([vectors, patches.mean(dim=1)], dim=1)
            maps = patches.mT.unflatten(2, (math.isqrt(patches.shape[1]), -1))
        elif getattr(self.network, "output_fmt", "NCHW") == "NHWC":
            maps = maps.permute(0, 3, 1, 2)
        grids = F.adaptive_avg_pool2d(maps.float(), GRID_SIDE).flatten(2).mT  # [B, N, C]
        return Features(vectors.half(), grids.half().contiguous())
