"""The frozen network that turns a photo into features."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from rlcap.data.photos import PhotoLike
from rlcap.models.encoder_names import BaseModelId, encoder_name, is_siglip, is_vlm
from rlcap.models.features import Features
from rlcap.models.vlm.files import pin


class Encoder(Protocol):
    device: torch.device

    def load(self, photo: PhotoLike) -> np.ndarray:
        """A photo as this network's input. Threads may call it. It raises `PhotoError`."""

    def __call__(self, inputs: Tensor) -> Features:
        """Encodes a stack of results of `load`, as float16 features."""


def load_encoder(name: str, device: torch.device, precision: str = "auto") -> Encoder:
    """timm and transformers each take seconds to import, so only the one that is needed is."""
    if is_vlm(name := encoder_name(name)):
        from rlcap.models.vlm.encoder import VLMEncoder

        return VLMEncoder(pin(BaseModelId.parse(name)), device, precision)
    if is_siglip(name):
        from rlcap.models.siglip import SiglipEncoder

        return SiglipEncoder(pin(BaseModelId.parse(name)), device, precision)
    from rlcap.models.timm_encoder import TimmEncoder

    return TimmEncoder(name, device, precision)
