"""A frozen, pre-trained timm backbone that turns pixels into a vector and a grid of features."""

import difflib
import math
from typing import Any

import numpy as np
import timm
import torch
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from safetensors import SafetensorError
from timm.models.vgg import VGG
from torch import Tensor

from rlcap.data.photos import PhotoLike, load_photo
from rlcap.models.encoder_names import ALIASES, LOCAL, encoder_name
from rlcap.models.features import Features, as_float16, pool_grid
from rlcap.models.vgg import optimize_for_cpu
from rlcap.runtime.devices import compute_dtype
from rlcap.runtime.errors import UserError

_DINOV2_SIZE = 224  # its own 518 px would cost seven times as much


class TimmEncoder:
    def __init__(self, name: str, device: torch.device, precision: str = "auto") -> None:
        self.name = encoder_name(name)
        self.device, self.dtype = device, compute_dtype(device, precision)
        network = _pretrained(self.name)
        self.size: int = network.pretrained_cfg["input_size"][-1]
        if "dinov2" in network.pretrained_cfg["architecture"]:
            self.size = _DINOV2_SIZE
            network.set_input_size(img_size=(self.size, self.size))
        self.network = network.eval().to(device, self.dtype, memory_format=torch.channels_last)
        if isinstance(network, VGG) and self.size == 224 and device.type == "cpu":
            optimize_for_cpu(network)
        self._mean, self._std = (
            255 * torch.tensor(network.pretrained_cfg[key], device=device)
            for key in ("mean", "std")
        )

    def load(self, photo: PhotoLike) -> np.ndarray:
        return load_photo(photo, self.size)

    @torch.inference_mode()
    def __call__(self, inputs: Tensor) -> Features:
        """Encodes RGB bytes [B, size, size, 3] as float16 features."""
        images = ((inputs.to(self.device) - self._mean) / self._std).to(self.dtype)
        maps = self.network.forward_features(images.permute(0, 3, 1, 2))
        if not isinstance(maps, Tensor):
            raise UserError(f"{self.name} has no single grid of features. Choose another encoder.")
        vectors = self.network.forward_head(maps, pre_logits=True)
        if maps.ndim == 3:  # a transformer's tokens [B, prefix + patches, C]
            side = math.isqrt(maps.shape[1] - getattr(self.network, "num_prefix_tokens", 0))
            patches = maps[:, -side * side :].float()
            vectors = torch.cat([vectors, patches.mean(dim=1)], dim=1)
            maps = patches.mT.unflatten(2, (side, side))
        elif getattr(self.network, "output_fmt", "NCHW") == "NHWC":
            maps = maps.permute(0, 3, 1, 2)
        return as_float16(Features(vectors, pool_grid(maps)), self.name)


def _pretrained(name: str) -> Any:
    if not name.startswith((LOCAL, "hf-hub:")):
        _check_known(name)
    try:
        return timm.create_model(name, pretrained=True, num_classes=0)
    except (LocalEntryNotFoundError, HfHubHTTPError) as error:
        raise UserError(
            f"The weights of {name} are not cached, and could not be fetched from the Hugging "
            f"Face hub ({str(error.__cause__ or error).strip().splitlines()[0]}). Check the "
            "connection and HF_HUB_OFFLINE, or point HF_HOME at a copy of a cache that has them. "
            "`prepare` also takes a folder of weights as its --encoder."
        ) from error
    except (OSError, KeyError, RuntimeError, SafetensorError, ValueError) as error:
        raise UserError(
            f"The weights of {name} cannot be loaded ({error}). They must be a folder with a timm "
            "model's config.json and model.safetensors, as on the Hugging Face hub."
        ) from error


def _check_known(name: str) -> None:
    known = timm.list_pretrained()
    if name not in known and name not in {tagged.partition(".")[0] for tagged in known}:
        close = difflib.get_close_matches(name, [*ALIASES, *known])
        raise UserError(
            f"timm has no pre-trained model named {name!r}. Choose "
            f"{', '.join(close or ALIASES)}, or give a folder of weights as a path, like ./weights."
        )
