"""Passes photos through the encoder and into a dataset's feature cache."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from rlcap.data.feature_cache import FeatureCache
from rlcap.data.photos import PhotoError, load_batches, load_photo
from rlcap.data.records import CaptionedPhoto
from rlcap.models.batch_encoding import BATCH_SIZE, Encoded, encode_batch
from rlcap.runtime.console import progress_bar, say


def encode_new(
    photos: Sequence[CaptionedPhoto], encoder: str, cache: FeatureCache, address: str | None
) -> Iterator[tuple[str, PhotoError]]:
    """Encodes the photos that the cache lacks. Yields the digest and error of each broken one."""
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
    if address:
        from rlcap.distributed.encoding import encode_on_cluster

        batches = encode_on_cluster(list(digests), name, address)
    else:
        batches = _encode_here(list(digests), name)
    remaining = iter(digests.values())
    with progress_bar() as bar, closing(batches):
        task = bar.add_task("Encoding photos", total=len(digests))
        for errors, features in batches:
            outcomes = [(next(remaining), error) for error in errors]
            if features:
                cache.add([digest for digest, error in outcomes if not error], *features)
            yield from ((digest, error) for digest, error in outcomes if error)
            bar.advance(task, len(errors))


def _encode_here(paths: Sequence[Path], name: str) -> Generator[Encoded, None, None]:
    # Imported here, since a dataset that is up to date needs no torch.
    from rlcap.models.encoder import Encoder
    from rlcap.runtime.devices import default_device

    encoder = Encoder(name, default_device())
    say(f"Encoding {len(paths):,} photos with {encoder.name} on {encoder.device}")
    for batch in load_batches(paths, encoder.size, BATCH_SIZE[encoder.device.type]):
        yield encode_batch(encoder, [outcome for _, outcome in batch])
