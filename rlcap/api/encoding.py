"""Passes a dataset's new photos through the encoder, and its new words through the text side."""

import time
from collections.abc import Generator, Iterable, Iterator, Sequence, Sized
from contextlib import closing
from itertools import batched, islice
from pathlib import Path

import numpy as np

from rlcap.data.feature_cache import FeatureCache
from rlcap.data.photos import load_batches
from rlcap.data.records import CaptionedPhoto
from rlcap.data.store import Dataset
from rlcap.models.batch_encoding import BATCH_SIZE, Encoded, encode_batch
from rlcap.models.encoder_names import DEFAULT_LSTM_ENCODER, BaseModelId, is_vlm, short_name
from rlcap.runtime.console import describe_duration, progress_bar, say
from rlcap.runtime.errors import UserError

_LONG_SECONDS, _VERY_LONG_SECONDS = 60, 3600
_WORDS_AT_ONCE = 128


def encode_new(
    photos: Sequence[CaptionedPhoto], encoder: str, cache: FeatureCache, address: str | None
) -> None:
    """Encodes the photos that are not cached. With none, the encoder is not even loaded."""
    paths = {photo.digest: photo.path for photo in photos if photo.digest not in cache}
    if not paths:
        return
    if is_vlm(encoder):
        from rlcap.generators.vlm.verification import check_architecture  # slow to import

        check_architecture(BaseModelId.parse(encoder))
    if address:
        from rlcap.distributed.encoding import encode_on_cluster

        batches = encode_on_cluster(list(paths.values()), encoder, address)
    else:
        batches = _encode_locally(list(paths.values()), encoder)
    remaining = iter(paths)
    with progress_bar() as bar, closing(batches):
        task = bar.add_task("Encoding photos", total=len(paths))
        for errors, features in batches:
            digests = list(islice(remaining, len(errors)))
            for digest, error in zip(digests, errors, strict=True):
                if error:  # it could be read a moment ago
                    raise UserError(f"{paths[digest]}: {error.reason}. Repeat the command.")
            assert features
            _check_grids(features[1], encoder)
            cache.add(digests, *features)
            bar.advance(task, len(digests))


def embed_words(encoder: str, earlier: Dataset | None, words: list[str]) -> np.ndarray:
    """[W, D] from a SigLIP encoder. Words that `earlier` has embedded keep their embeddings."""
    known = earlier.embedded_words() if earlier else {}
    if new := [word for word in words if word not in known]:
        from rlcap.generators.reranking import load_text_encoder  # slow to import
        from rlcap.runtime.devices import default_device

        say(f"Encoding {len(new):,} words with {short_name(encoder)}")
        encode = load_text_encoder(encoder, default_device())
        with progress_bar() as bar:
            task = bar.add_task("Encoding words", total=len(new))
            batches = batched(new, _WORDS_AT_ONCE, strict=False)
            for batch in _with_forecast(batches, len(new), encoder):
                known.update(zip(batch, encode(batch).half().cpu().numpy(), strict=True))
                bar.advance(task, len(batch))
    return np.stack([known[word] for word in words])


def _check_grids(grids: np.ndarray, encoder: str) -> None:
    """Some models, such as PiT, return only a class token, which then fills the whole grid."""
    if not is_vlm(encoder) and np.allclose(grids, grids[:, :1], rtol=0.01):
        raise UserError(f"{encoder} has no grid of features. Choose another encoder.")


def _encode_locally(paths: Sequence[Path], name: str) -> Generator[Encoded]:
    # Imported here, since a dataset that is up to date needs no torch.
    from rlcap.models.encoder import load_encoder
    from rlcap.runtime.devices import default_device

    encoder = load_encoder(name, default_device())
    say(f"Encoding {len(paths):,} photos with {short_name(name)} on {encoder.device}")
    batches = load_batches(paths, encoder.load, BATCH_SIZE[encoder.device.type])
    for batch in _with_forecast(batches, len(paths), name):
        yield encode_batch(encoder, [outcome for _, outcome in batch])


def _with_forecast[Batch: Sized](
    batches: Iterable[Batch], total: int, encoder: str
) -> Iterator[Batch]:
    """Times the caller's work on the second batch, since the first includes the warm-up."""
    left = total
    for number, batch in enumerate(batches):
        started, left = time.monotonic(), left - len(batch)
        yield batch
        if number == 1:
            _forecast((time.monotonic() - started) / len(batch) * left, encoder)


def _forecast(seconds: float, encoder: str) -> None:
    if seconds >= _LONG_SECONDS:
        say(f"Encoding will take about {describe_duration(seconds)} more on this machine.")
    if seconds >= _VERY_LONG_SECONDS and is_vlm(encoder):
        say(
            f"With thousands of captioned photos and no GPU, --encoder {DEFAULT_LSTM_ENCODER} and "
            "the LSTM generator are the better choice: they take a small part of the time."
        )
