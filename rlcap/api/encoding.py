"""Passes photos through the encoder and into a dataset's feature cache."""

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from rlcap.data.feature_cache import FeatureCache
from rlcap.data.photos import PhotoError, load_batches, load_photo
from rlcap.data.records import CaptionedPhoto
from rlcap.models.batch_encoding import BATCH_SIZE, Encoded, encode_batch
from rlcap.models.encoder_names import DEFAULT_LSTM_ENCODER, BaseModelId, is_vlm, short_name
from rlcap.runtime.console import describe_duration, progress_bar, say
from rlcap.runtime.errors import UserError

_LONG_SECONDS, _VERY_LONG_SECONDS = 60, 3600


def encode_new(
    photos: Sequence[CaptionedPhoto], encoder: str, cache: FeatureCache, address: str | None
) -> Iterator[tuple[str, PhotoError]]:
    """Encodes the photos that are not cached. Yields the digest and error of each broken one."""
    paths = {photo.digest: photo.path for photo in photos if photo.digest not in cache}
    # Every run tries the broken photos again. The encoder is loaded only if some photo opens.
    for digest, path in list(paths.items()):
        try:
            load_photo(path, size=1)
        except PhotoError as error:
            yield digest, error
            del paths[digest]
        else:
            yield from _encode(
                {path: digest for digest, path in paths.items()}, encoder, cache, address
            )
            return


def _encode(
    digests: dict[Path, str], name: str, cache: FeatureCache, address: str | None
) -> Iterator[tuple[str, PhotoError]]:
    if is_vlm(name):
        from rlcap.generators.vlm.verification import check_architecture  # slow to import

        check_architecture(BaseModelId.parse(name))
    if address:
        from rlcap.distributed.encoding import encode_on_cluster

        batches = encode_on_cluster(list(digests), name, address)
    else:
        batches = _encode_locally(list(digests), name)
    remaining = iter(digests.values())
    with progress_bar() as bar, closing(batches):
        task = bar.add_task("Encoding photos", total=len(digests))
        for errors, features in batches:
            outcomes = [(next(remaining), error) for error in errors]
            if features:
                _check_grids(features[1], name)
                cache.add([digest for digest, error in outcomes if not error], *features)
            yield from ((digest, error) for digest, error in outcomes if error)
            bar.advance(task, len(errors))


def _check_grids(grids: np.ndarray, encoder: str) -> None:
    """Some models, such as PiT, return only a class token, which then fills the whole grid."""
    if not is_vlm(encoder) and np.allclose(grids, grids[:, :1], rtol=0.01):
        raise UserError(f"{encoder} has no grid of features. Choose another encoder.")


def _encode_locally(paths: Sequence[Path], name: str) -> Generator[Encoded, None, None]:
    # Imported here, since a dataset that is up to date needs no torch.
    from rlcap.models.encoder import load_encoder
    from rlcap.runtime.devices import default_device

    encoder = load_encoder(name, default_device())
    say(f"Encoding {len(paths):,} photos with {short_name(name)} on {encoder.device}")
    batches, done = load_batches(paths, encoder.load, BATCH_SIZE[encoder.device.type]), 0
    for number, batch in enumerate(batches):
        started, done = time.monotonic(), done + len(batch)
        encoded = encode_batch(encoder, [outcome for _, outcome in batch])
        if number == 1:  # the first batch includes the warm-up
            _forecast((time.monotonic() - started) / len(batch) * (len(paths) - done), name)
        yield encoded


def _forecast(seconds: float, encoder: str) -> None:
    if seconds >= _LONG_SECONDS:
        say(f"Encoding will take about {describe_duration(seconds)} more on this machine.")
    if seconds >= _VERY_LONG_SECONDS and is_vlm(encoder):
        say(
            f"With thousands of captioned photos and no GPU, --encoder {DEFAULT_LSTM_ENCODER} and "
            "the LSTM generator are the better choice: they take a twentieth of the time."
        )
