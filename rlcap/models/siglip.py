"""SigLIP, a frozen image-text model. It is an encoder for the LSTM, and it grounds D."""

import json
import math
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import tokenizers
import torch
import torch.nn.functional as F
import transformers
from torch import Tensor

from rlcap.data.photos import PhotoLike, load_photo
from rlcap.models.encoder_names import BaseModelId
from rlcap.models.features import Features, as_float16, pool_grid
from rlcap.models.towers import FusedLayer, fuse_layers
from rlcap.models.vlm.files import base_folder
from rlcap.models.vlm.loading import explained, from_folder
from rlcap.runtime.devices import compute_dtype
from rlcap.runtime.halves import map_in_pairs

_TEXTS_AT_ONCE = {"cpu": 16, "cuda": 1024}
_ADVICE = "Name a SigLIP model of fixed resolution, such as google/siglip2-base-patch16-224."


class SiglipEncoder:
    """A vector is the image's embedding, followed by the mean of its patches."""

    def __init__(self, base: BaseModelId, device: torch.device, precision: str = "auto") -> None:
        self.device, self._dtype, self._name = device, compute_dtype(device, precision), base.name
        self._network = _load(base).vision_model.to(device, self._dtype)
        fuse_layers(self._network)

    def load(self, photo: PhotoLike) -> np.ndarray:
        return load_photo(photo, self._network.config.image_size)

    @torch.inference_mode()
    def __call__(self, inputs: Tensor) -> Features:
        pixels = inputs.to(self.device).permute(0, 3, 1, 2) / 127.5 - 1  # SigLIP reads -1 to 1
        outputs = self._network(pixels.to(self._dtype))
        patches = outputs.last_hidden_state.float()  # [B, side * side, C]
        vectors = torch.cat([outputs.pooler_output, patches.mean(dim=1)], dim=1)
        maps = patches.mT.unflatten(2, (math.isqrt(patches.shape[1]), -1))
        return as_float16(Features(vectors, pool_grid(maps)), self._name)


class SiglipTextEncoder:
    """Embeds captions. Their dot product with an image's unit embedding is the match."""

    def __init__(self, base: BaseModelId, device: torch.device, precision: str = "auto") -> None:
        self._device, folder = device, base_folder(base)
        self._network = _load(base).text_model.to(device, compute_dtype(device, precision))
        fuse_layers(self._network, allow_int8=precision == "auto")
        if isinstance(last := self._network.encoder.layers[-1], FusedLayer):
            last.positions = slice(-1, None)
        self._tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.encode_special_tokens = True  # "<eos>" in a caption stays text
        # The model reads its result from the last position, so every text must fill them all.
        length = self._network.config.max_position_embeddings
        pad = json.loads((folder / "tokenizer_config.json").read_bytes())["pad_token"]
        self._tokenizer.enable_truncation(length)
        self._tokenizer.enable_padding(length=length, pad_id=self._tokenizer.token_to_id(pad))

    def __call__(self, texts: Sequence[str]) -> Tensor:
        """[R, D]. A text that is too long for the model is split, and its parts are averaged."""
        lowered = [unicodedata.normalize("NFC", text).lower() for text in texts]  # as in training
        parts = [
            (row, part)
            for row, first in enumerate(self._tokenizer.encode_batch(lowered))
            for part in (first, *first.overflowing)
        ]
        rows = torch.tensor([row for row, _ in parts], device=self._device)
        ids = torch.tensor([part.ids for _, part in parts], device=self._device)
        sizes = torch.tensor([sum(part.attention_mask) for _, part in parts], device=self._device)
        batches = ids.split(_TEXTS_AT_ONCE[self._device.type])
        # In pairs even on one thread: a learner that waits for these rewards leaves its core free.
        at_once = 2 if self._device.type == "cpu" else 1
        embeddings = F.normalize(torch.cat([*map_in_pairs(self._embed, batches, at_once)]))
        weights = sizes / rows.bincount(sizes)[rows]
        sums = embeddings.new_zeros(len(texts), embeddings.shape[1])
        return sums.index_add_(0, rows, embeddings * weights[:, None].float())

    @torch.no_grad()
    def _embed(self, ids: Tensor) -> Tensor:
        return self._network(ids).pooler_output.float()


def _load(base: BaseModelId) -> Any:
    """The weights are memory-mapped, so the tower that is not used takes no memory."""
    folder = base_folder(base)
    with explained(base, "an image-text model", _ADVICE):
        kind = transformers.PreTrainedConfig.get_config_dict(folder)[0].get("model_type")
        if kind != "siglip":
            raise ValueError(f"its type is {kind}")
        return from_folder(transformers.SiglipModel, folder, torch.float32)
