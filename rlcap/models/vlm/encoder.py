"""A vision-language model's vision tower and connector, as an encoder."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlcap.data.photos import PhotoLike
from rlcap.models.encoder_names import BaseModelId
from rlcap.models.features import Features, as_float16
from rlcap.models.towers import fuse_layers
from rlcap.models.vlm.inputs import load_inputs
from rlcap.models.vlm.loading import load_part
from rlcap.runtime.devices import compute_dtype
from rlcap.runtime.halves import batches_at_once, map_in_pairs

_PHOTOS_AT_ONCE = {"cpu": 1}  # one photo's activations already fill a CPU's cache
_PHOTOS_AT_ONCE_ON_A_GPU = 16
_SIZE_ARGUMENTS = ("image_grid_thw", "image_sizes")


class VLMEncoder:
    """The grid is the image tokens [N, C] that the language model reads. The vector is their mean.

    Qwen3-VL also adds features to its first layers. They follow the tokens' own channels in C.
    """

    def __init__(self, base: BaseModelId, device: torch.device, precision: str = "auto") -> None:
        self.device, self._dtype, self._name = device, compute_dtype(device, precision), base.name
        self._inputs = load_inputs(base)
        example = self._inputs.for_photo("")
        self._sizes = {key: example[key].to(device) for key in _SIZE_ARGUMENTS if key in example}
        self._model = load_part(base, self._dtype, language=False).base_model
        language_model = self._model.get_decoder()
        for name, child in list(self._model.named_children()):
            if child is language_model:
                delattr(self._model, name)
        fuse_layers(self._model.to(device))

    def load(self, photo: PhotoLike) -> np.ndarray:
        return self._inputs.pixel_values(photo).numpy()

    def __call__(self, inputs: Tensor) -> Features:
        size = _PHOTOS_AT_ONCE.get(self.device.type, _PHOTOS_AT_ONCE_ON_A_GPU)
        parts = map_in_pairs(self._image_tokens, inputs.split(size), batches_at_once(self.device))
        grids = torch.cat(list(parts))
        return as_float16(Features(grids.float().mean(dim=1), grids), self._name)

    @torch.inference_mode()
    def _image_tokens(self, inputs: Tensor) -> Tensor:
        sizes = {key: values.expand(len(inputs), -1) for key, values in self._sizes.items()}
        pixels = inputs.flatten(0, 1).to(self.device, self._dtype)  # as the processor batches them
        outputs: Any = self._model.get_image_features(pixels, return_dict=True, **sizes)
        levels = [outputs.pooler_output, *(getattr(outputs, "deepstack_features", None) or ())]
        return torch.cat([torch.stack(list(level)) for level in levels], dim=2)
