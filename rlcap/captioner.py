"""Captioning photos with a trained model."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image

from rlcap.data.photos import PhotoError, load_batches
from rlcap.errors import UserError
from rlcap.models.decoding import beam_search
from rlcap.models.encoder import Encoder
from rlcap.models.hardware import compute_dtype, default_device, freeze
from rlcap.models.saved import SavedModel
from rlcap.storage import Folder, PathLike

Photo = PathLike | Image.Image | np.ndarray


class Captioner:
    def __init__(self, model: SavedModel, device: torch.device) -> None:
        self._model = model
        self._generator = freeze(model.generator(), device, compute_dtype(device))
        self._encoder = Encoder(model.encoder, device)

    @classmethod
    def load(cls, path: PathLike, device: str | torch.device | None = None) -> "Captioner":
        """Opens a model folder, on a GPU if there is one, unless `device` says otherwise."""
        return cls(SavedModel.load(Folder.at(path)), default_device(device))

    def caption(
        self, images: Photo | Iterable[Photo], beam: int | None = None, batch_size: int = 32
    ) -> list[str]:
        """One caption for each path, PIL image or array. A broken photo raises `PhotoError`."""
        captions = []
        for _, caption in self.stream(images, beam, batch_size):
            if isinstance(caption, PhotoError):
                raise caption
            captions.append(caption)
        return captions

    def stream(
        self, images: Photo | Iterable[Photo], beam: int | None = None, batch_size: int = 32
    ) -> Iterator[tuple[Any, str | PhotoError]]:
        """Yields each image with its caption, or with the reason why it could not be read."""
        beam = self._model.beam if beam is None else beam
        if beam < 1 or batch_size < 1:
            raise UserError("beam and batch_size must be at least 1.")
        single = np.ndim(images) < 4 if isinstance(images, np.ndarray) else False
        photos: Any = images
        if single or isinstance(images, str) or not isinstance(images, Iterable):
            photos = [images]
        for batch in load_batches(photos, self._encoder.size, batch_size):
            readable = [pixels for _, pixels in batch if not isinstance(pixels, PhotoError)]
            captions = iter(self._describe(readable, beam) if readable else [])
            for image, pixels in batch:
                yield image, pixels if isinstance(pixels, PhotoError) else next(captions)

    def _describe(self, pixels: list[np.ndarray], beam: int) -> list[str]:
        features = self._encoder(torch.from_numpy(np.stack(pixels)))
        return self._model.vocabulary.decode(beam_search(self._generator, features, beam).tolist())
