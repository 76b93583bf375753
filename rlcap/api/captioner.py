"""Captioning photos with a trained model."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image

from rlcap.data.photos import PhotoError, load_batches
from rlcap.generators.decoding import Decoder
from rlcap.generators.saved import SavedModel
from rlcap.models.encoder import Encoder
from rlcap.runtime.devices import default_device
from rlcap.runtime.errors import UserError
from rlcap.storage.folder import Folder, PathLike

PhotoInput = PathLike | Image.Image | np.ndarray
PhotoInputs = PhotoInput | Iterable[PhotoInput]


class Captioner:
    def __init__(self, model: SavedModel, device: torch.device) -> None:
        self._model = model
        self._networks = model.frozen(device)
        self._encoder = Encoder(model.encoder, device)

    @classmethod
    def load(cls, path: PathLike, device: str | torch.device | None = None) -> "Captioner":
        """Opens a model folder, on a GPU if there is one, unless `device` says otherwise."""
        return cls(SavedModel.load(Folder.at(path)), default_device(device))

    def caption(
        self, images: PhotoInputs, beam: int | None = None, batch_size: int = 32, **decoding: Any
    ) -> list[str]:
        """One caption for each path, PIL image or array. A broken photo raises `PhotoError`.

        `decoding` changes the model's own way to decode: see `rlcap.generators.decoding.Decoding`.
        """
        return [own[0] for own in self.alternatives(images, 1, batch_size, beam=beam, **decoding)]

    def alternatives(
        self, images: PhotoInputs, count: int, batch_size: int = 32, **decoding: Any
    ) -> list[list[str]]:
        """Up to `count` distinct captions for each image, the best first."""
        captions = []
        for _, outcome in self._describe(images, batch_size, count=count, **decoding):
            if isinstance(outcome, PhotoError):
                raise outcome
            captions.append(outcome)
        return captions

    def stream(
        self, images: PhotoInputs, beam: int | None = None, batch_size: int = 32, **decoding: Any
    ) -> Iterator[tuple[Any, str | PhotoError]]:
        """Yields each image with its caption, or with the reason why it could not be read.

        With a `count`, an image comes once for each of its captions.
        """
        return (
            (image, each)
            for image, outcome in self._describe(images, batch_size, beam=beam, **decoding)
            for each in ([outcome] if isinstance(outcome, PhotoError) else outcome)
        )

    def _describe(
        self, images: PhotoInputs, batch_size: int, **decoding: Any
    ) -> Iterator[tuple[Any, list[str] | PhotoError]]:
        """Refuses wrong options at once, and does the work as it is asked for."""
        decoder = Decoder(*self._networks, self._model.decoding.changed(**decoding))
        if batch_size < 1:
            raise UserError("batch_size must be at least 1.")
        single = np.ndim(images) < 4 if isinstance(images, np.ndarray) else False
        photos: Any = images
        if single or isinstance(images, str) or not isinstance(images, Iterable):
            photos = [images]
        batches = load_batches(photos, self._encoder.size, batch_size)
        return (pair for batch in batches for pair in self._describe_batch(decoder, batch))

    def _describe_batch(
        self, decoder: Decoder, batch: list[tuple[Any, np.ndarray | PhotoError]]
    ) -> Iterator[tuple[Any, list[str] | PhotoError]]:
        found = []
        if readable := [pixels for _, pixels in batch if not isinstance(pixels, PhotoError)]:
            found = decoder.decode(self._encoder(torch.from_numpy(np.stack(readable))))
        captions = map(self._model.vocabulary.decode, found)
        for image, pixels in batch:
            yield image, pixels if isinstance(pixels, PhotoError) else next(captions)
