"""Captioning photos with a trained model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import torch

from rlcap.data.photos import PhotoBytes, PhotoError, PhotoLike, load_batches, photo_label
from rlcap.generators.decoding import Decoder
from rlcap.generators.options import DecodingOptions
from rlcap.generators.saved import SavedModel
from rlcap.models.batch_encoding import encode_batch
from rlcap.models.encoder import load_encoder
from rlcap.models.features import Features
from rlcap.runtime.devices import default_device
from rlcap.runtime.errors import UserError
from rlcap.storage.folder import PathLike

PhotoInputs = PhotoLike | Iterable[PhotoLike]
_Batch = Sequence[tuple[Any, np.ndarray | PhotoError]]

_CACHED_DECODERS = 4  # each keeps tables over the vocabulary, and its CUDA graphs
_BREAKS_THE_RULES = (
    "the model found no whole caption that keeps to the house rules. "
    "Raise --max-characters, or ban fewer phrases"
)


class Captioned(NamedTuple):
    """A photo with a caption and its confidence, or else with an error."""

    image: Any
    """The photo as it was given."""
    caption: str | None
    confidence: float | None
    """From 0 to 1, as in docs/confidence.md."""
    error: PhotoError | None


class Captioner:
    """Threads may share one. They then take turns, a batch at a time."""

    def __init__(self, model: SavedModel, device: torch.device) -> None:
        self.model, self._device = model, device
        networks = model.frozen_generator(device), model.frozen_discriminator(device)
        self._encoder = load_encoder(model.encoder, device)
        self._decoder: Callable[[DecodingOptions], Decoder] = lru_cache(_CACHED_DECODERS)(
            partial(Decoder, *networks, model.vocabulary)
        )
        self._lock = Lock()

    @classmethod
    def load(cls, path: PathLike, device: str | torch.device | None = None) -> Captioner:
        """Opens a model folder, or an untrained model such as `smolvlm`.

        It runs on `device`, which by default is a GPU if there is one.
        """
        return cls(SavedModel.open(path), default_device(device))

    def options(self, **decoding: Any) -> DecodingOptions:
        """The model's decoding options with these changes. Bad ones raise `UserError`."""
        options = self.model.decoding.updated(**decoding)
        self._decoder(options)  # which checks them against the model
        return options

    def caption(
        self, images: PhotoInputs, beam: int | None = None, batch_size: int = 32, **decoding: Any
    ) -> list[str]:
        """One caption for each photo: a path, bytes, an open file, a PIL image or an array.

        A broken photo raises `PhotoError`, and so does one with no caption within the house rules.
        `decoding` overrides the model's decoding options, as in docs/decoding.md.
        """
        return [best for (best,) in self.alternatives(images, 1, batch_size, beam=beam, **decoding)]

    def alternatives(
        self, images: PhotoInputs, count: int, batch_size: int = 32, **decoding: Any
    ) -> list[list[str]]:
        """Up to `count` distinct captions for each image, the best first."""
        captions = []
        for rows in self._caption_all(images, batch_size, self.options(count=count, **decoding)):
            if rows[0].error:
                raise rows[0].error
            captions.append([row.caption or "" for row in rows])
        return captions

    def stream(
        self, images: PhotoInputs, beam: int | None = None, batch_size: int = 32, **decoding: Any
    ) -> Iterator[tuple[Any, str | PhotoError]]:
        """Yields each image with its caption, or with the reason why it has none.

        With a `count`, an image comes once for each of its captions.
        """
        photos = self._caption_all(images, batch_size, self.options(beam=beam, **decoding))
        return ((row.image, row.error or row.caption or "") for rows in photos for row in rows)

    def describe(
        self, images: PhotoInputs, batch_size: int = 32, **decoding: Any
    ) -> Iterator[Captioned]:
        """Yields each image in order, with its caption and confidence or with its error.

        With a `count`, an image comes once for each of its captions.
        """
        photos = self._caption_all(images, batch_size, self.options(**decoding), rated=True)
        return (row for rows in photos for row in rows)

    def load_photo(self, photo: PhotoLike) -> np.ndarray:
        """A photo as `describe_loaded` takes it. Threads may call this. It raises `PhotoError`."""
        return self._encoder.load(photo)

    def describe_loaded(
        self, arrays: Sequence[np.ndarray], images: Sequence[Any] | None = None, **decoding: Any
    ) -> list[list[Captioned]]:
        """Captions one batch from `load_photo`. Each photo gets one row, or up to `count`.

        `images` name the photos in the rows and their errors. By default they are numbered from 0.
        """
        batch = list(zip(range(len(arrays)) if images is None else images, arrays, strict=True))
        return list(self._caption_batches([batch], self.options(**decoding), rated=True))

    def _caption_all(
        self, images: PhotoInputs, batch_size: int, options: DecodingOptions, rated: bool = False
    ) -> Iterator[list[Captioned]]:
        """Checks the arguments now, and captions lazily."""
        if batch_size < 1:
            raise UserError("batch_size must be at least 1.")
        batches = load_batches(_as_iterable(images), self.load_photo, batch_size)
        return self._caption_batches(batches, options, rated)

    def _caption_batches(
        self, batches: Iterable[_Batch], options: DecodingOptions, rated: bool
    ) -> Iterator[list[Captioned]]:
        decoder, done = self._decoder(options), 0
        for batch in batches:
            with self._lock:
                errors, arrays = encode_batch(self._encoder, [loaded for _, loaded in batch])
                found = self._decode(decoder, arrays, done, rated) if arrays else []
            done, remaining = done + len(found), iter(found)
            for (image, _), error in zip(batch, errors, strict=True):
                if not error and (captions := next(remaining)):
                    yield [Captioned(image, *each, None) for each in captions]
                else:
                    error = error or PhotoError(photo_label(image), _BREAKS_THE_RULES)
                    yield [Captioned(image, None, None, error)]

    def _decode(
        self, decoder: Decoder, arrays: Sequence[np.ndarray], first: int, rated: bool
    ) -> Sequence[Sequence[tuple[str, float | None]]]:
        features = Features(*(torch.tensor(each).to(self._device) for each in arrays))
        if rated:
            return decoder.describe(features, first, self.model.confidence)
        return [[(text, None) for text in texts] for texts in decoder.caption(features, first)]


def _as_iterable(images: Any) -> Iterable[PhotoLike]:
    """Strings, bytes, open files and arrays are iterable, but each is a single photo."""
    if isinstance(images, np.ndarray):
        return [images] if images.ndim < 4 else images
    is_single = isinstance(images, str | PhotoBytes) or hasattr(images, "read")
    return [images] if is_single or not isinstance(images, Iterable) else images
