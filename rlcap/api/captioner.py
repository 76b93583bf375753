"""Captioning photos with a trained model."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from rlcap.data.photos import PhotoBytes, PhotoError, PhotoLike, load_batches
from rlcap.generators.decoding import Decoder
from rlcap.generators.saved import SavedModel
from rlcap.models.batch_encoding import encode_batch
from rlcap.models.encoder import load_encoder
from rlcap.models.features import Features
from rlcap.runtime.devices import default_device
from rlcap.runtime.errors import UserError
from rlcap.storage.folder import PathLike

PhotoInputs = PhotoLike | Iterable[PhotoLike]


class Captioner:
    def __init__(self, model: SavedModel, device: torch.device) -> None:
        self._model, self._device = model, device
        self._networks = model.frozen_generator(device), model.frozen_discriminator(device)
        self._encoder = load_encoder(model.encoder, device)

    @classmethod
    def load(cls, path: PathLike, device: str | torch.device | None = None) -> "Captioner":
        """Opens a model folder, or an untrained model such as `smolvlm`.

        It runs on `device`, which by default is a GPU if there is one.
        """
        return cls(SavedModel.open(path), default_device(device))

    def caption(
        self, images: PhotoInputs, beam: int | None = None, batch_size: int = 32, **decoding: Any
    ) -> list[str]:
        """One caption for each photo: a path, bytes, an open file, a PIL image or an array.

        A broken photo raises `PhotoError`.
        `decoding` overrides the model's decoding options, as in docs/decoding.md.
        """
        return [best for (best,) in self.alternatives(images, 1, batch_size, beam=beam, **decoding)]

    def alternatives(
        self, images: PhotoInputs, count: int, batch_size: int = 32, **decoding: Any
    ) -> list[list[str]]:
        """Up to `count` distinct captions for each image, the best first."""
        captions = []
        for _, outcome in self._caption_all(images, batch_size, count=count, **decoding):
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
            for image, outcome in self._caption_all(images, batch_size, beam=beam, **decoding)
            for each in ([outcome] if isinstance(outcome, PhotoError) else outcome)
        )

    def _caption_all(
        self, images: PhotoInputs, batch_size: int, **decoding: Any
    ) -> Iterator[tuple[Any, list[str] | PhotoError]]:
        """Checks the options now, and captions lazily."""
        options = self._model.decoding.updated(**decoding)
        decoder = Decoder(*self._networks, self._model.vocabulary, options)
        if batch_size < 1:
            raise UserError("batch_size must be at least 1.")
        batches = load_batches(_as_iterable(images), self._encoder.load, batch_size)
        return (pair for batch in batches for pair in self._caption_batch(decoder, batch))

    def _caption_batch(
        self, decoder: Decoder, batch: list[tuple[Any, np.ndarray | PhotoError]]
    ) -> Iterator[tuple[Any, list[str] | PhotoError]]:
        images, loaded = zip(*batch, strict=True)
        (errors, arrays), captions = encode_batch(self._encoder, loaded), []
        if arrays:
            captions = decoder.caption(
                Features(*(torch.tensor(x).to(self._device) for x in arrays))
            )
        remaining = iter(captions)
        for image, error in zip(images, errors, strict=True):
            yield image, error or next(remaining)


def _as_iterable(images: Any) -> Iterable[PhotoLike]:
    """Strings, bytes, open files and arrays are iterable, but each is a single photo."""
    if isinstance(images, np.ndarray):
        return [images] if images.ndim < 4 else images
    is_single = isinstance(images, str | PhotoBytes) or hasattr(images, "read")
    return [images] if is_single or not isinstance(images, Iterable) else images
