"""Captioning photos with a trained model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache, partial
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import torch

from rlcap.data.photos import (
    PhotoBytes,
    PhotoError,
    PhotoLike,
    load_batches,
    photo_label,
    rereadable,
)
from rlcap.data.store import image_embeddings
from rlcap.generators.decoding import Decoder
from rlcap.generators.options import DecodingOptions
from rlcap.generators.reranking import TextEncoder, load_text_encoder
from rlcap.generators.saved import SavedModel
from rlcap.models.encoder import Encoder, load_encoder
from rlcap.models.encoder_names import same_encoder
from rlcap.models.features import Features
from rlcap.runtime.devices import default_device
from rlcap.runtime.errors import UserError
from rlcap.storage.folder import PathLike

PhotoInputs = PhotoLike | Iterable[PhotoLike]
LoadedPhoto = list[np.ndarray]
"""A photo as the encoder's input and, if it reranks, as the image-text model's."""
_Batch = Sequence[tuple[Any, LoadedPhoto | PhotoError]]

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


class _Reranker:
    """A model's image-text model. It is loaded when a decoding first needs it."""

    def __init__(self, model: SavedModel, encoder: Encoder, device: torch.device) -> None:
        self._model, self._encoder, self._device, self._lock = model, encoder, device, Lock()

    def load(self) -> tuple[Encoder, TextEncoder]:
        """Its two sides. An LSTM's encoder may be the first one already."""
        try:
            with self._lock:
                return self._sides
        except UserError as error:
            raise UserError(f"{error} To caption without it, give --method beam.") from error

    @cached_property
    def _sides(self) -> tuple[Encoder, TextEncoder]:
        name, device = self._model.reranker, self._device
        if same_encoder(name, self._model.encoder):
            return self._encoder, load_text_encoder(self._model.encoder, device)
        return load_encoder(name, device), load_text_encoder(name, device)


class Captioner:
    """Threads may share one. They then take turns, a batch at a time."""

    def __init__(self, model: SavedModel, device: torch.device) -> None:
        self.model = model
        networks = model.frozen_generator(device), model.frozen_discriminator(device)
        self._encoder = load_encoder(model.encoder, device)
        self._reranker = reranker = _Reranker(model, self._encoder, device)
        self._lock = Lock()

        def decoder(options: DecodingOptions) -> Decoder:
            text_encoder = reranker.load()[1] if options.method == "rerank" else None
            return Decoder(*networks, model.vocabulary, options, text_encoder)

        self._decoder = lru_cache(_CACHED_DECODERS)(decoder)

    @classmethod
    def load(cls, path: PathLike, device: str | torch.device | None = None) -> Captioner:
        """Opens a model folder, or an untrained model such as `smolvlm`.

        It runs on `device`, which by default is a GPU if there is one.
        """
        return cls(SavedModel.open(path), default_device(device))

    def options(self, **decoding: Any) -> DecodingOptions:
        """The model's decoding options with these changes. Bad ones raise `UserError`."""
        options = self.model.decoding.updated(**decoding)
        self._decoder(options)  # which checks them against the model, and loads any reranker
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

    def photo_loader(self, **decoding: Any) -> Callable[[PhotoLike], LoadedPhoto]:
        """Loads photos for `describe_loaded`. Threads may call it. It raises `PhotoError`."""
        return partial(_load, self._encoders(self.options(**decoding)))

    def describe_loaded(
        self, photos: Sequence[LoadedPhoto], images: Sequence[Any] | None = None, **decoding: Any
    ) -> list[list[Captioned]]:
        """Captions one batch from `photo_loader`. Each photo gets one row, or up to `count`.

        `images` name the photos in the rows and their errors. By default they are numbered from 0.
        """
        batch = list(zip(range(len(photos)) if images is None else images, photos, strict=True))
        return list(self._caption_batches([batch], self.options(**decoding), rated=True))

    def _encoders(self, options: DecodingOptions) -> list[Encoder]:
        if options.method == "rerank" and (other := self._reranker.load()[0]) is not self._encoder:
            return [self._encoder, other]
        return [self._encoder]

    def _caption_all(
        self, images: PhotoInputs, batch_size: int, options: DecodingOptions, rated: bool = False
    ) -> Iterator[list[Captioned]]:
        """Checks the arguments now, and captions lazily."""
        if batch_size < 1:
            raise UserError("batch_size must be at least 1.")
        load = partial(_load, self._encoders(options))
        batches = load_batches(_as_iterable(images), load, batch_size)
        return self._caption_batches(batches, options, rated)

    def _caption_batches(
        self, batches: Iterable[_Batch], options: DecodingOptions, rated: bool
    ) -> Iterator[list[Captioned]]:
        done = 0
        for batch in batches:
            photos = [loaded for _, loaded in batch if not isinstance(loaded, PhotoError)]
            with self._lock:
                found = self._decode(photos, options, done, rated) if photos else []
            done, remaining = done + len(found), iter(found)
            for image, loaded in batch:
                error = loaded if isinstance(loaded, PhotoError) else None
                if not error and (captions := next(remaining)):
                    yield [Captioned(image, *each, None) for each in captions]
                else:
                    error = error or PhotoError(photo_label(image), _BREAKS_THE_RULES)
                    yield [Captioned(image, None, None, error)]

    def _decode(
        self, photos: Sequence[LoadedPhoto], options: DecodingOptions, first: int, rated: bool
    ) -> Sequence[Sequence[tuple[str, float | None]]]:
        inputs = zip(self._encoders(options), zip(*photos, strict=True), strict=True)
        encoded = [encoder(torch.from_numpy(np.stack(own))) for encoder, own in inputs]
        features = Features(*(part.clone() for part in encoded[0]))  # out of inference mode
        decoder, embeddings = self._decoder(options), None
        if options.method == "rerank":
            embeddings = image_embeddings(encoded[-1].vectors.cpu().numpy())
        if rated:
            return decoder.describe(features, first, self.model.confidence, embeddings)
        captions = decoder.caption(features, first, embeddings)
        return [[(text, None) for text in texts] for texts in captions]


def _load(encoders: Sequence[Encoder], photo: PhotoLike) -> LoadedPhoto:
    """Each encoder reads the photo itself, as in `prepare`, so `eval` gives the same captions."""
    photo = rereadable(photo) if len(encoders) > 1 else photo
    return [encoder.load(photo) for encoder in encoders]


def _as_iterable(images: Any) -> Iterable[PhotoLike]:
    """Strings, bytes, open files and arrays are iterable, but each is a single photo."""
    if isinstance(images, np.ndarray):
        return [images] if images.ndim < 4 else images
    is_single = isinstance(images, str | PhotoBytes) or hasattr(images, "read")
    return [images] if is_single or not isinstance(images, Iterable) else images
