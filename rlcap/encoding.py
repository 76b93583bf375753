"""Passes photos through the encoder and into a dataset's feature cache."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from rlcap.console import progress_bar, say
from rlcap.data.feature_cache import FeatureCache
from rlcap.data.photos import PhotoError, load_batches, load_photo
from rlcap.data.records import Photo

_BATCH_SIZE = {"cpu": 16, "cuda": 128}


def encode_new(
    photos: Sequence[Photo], encoder: str, cache: FeatureCache
) -> Iterator[tuple[str, PhotoError]]:
    """Encodes the photos that the cache lacks. Yields the digest and error of each broken one."""
    paths = {photo.digest: photo.path for photo in photos if photo.digest not in cache}
    # Broken photos are tried again on every run, and are no reason to load the encoder.
    for digest, path in list(paths.items()):
        try:
            load_photo(path, size=1)
        except PhotoError as error:
            yield digest, error
            del paths[digest]
        else:
            yield from _encode({path: digest for digest, path in paths.items()}, encoder, cache)
            return


def _encode(
    digests: dict[Path, str], name: str, cache: FeatureCache
) -> Iterator[tuple[str, PhotoError]]:
    # Imported here, since a dataset that is up to date needs no torch.
    import torch

    from rlcap.models.encoder import Encoder
    from rlcap.models.hardware import default_device

    encoder = Encoder(name, default_device())
    say(f"Encoding {len(digests):,} photos with {encoder.name} on {encoder.device}")
    with progress_bar() as bar:
        task = bar.add_task("Encoding photos", total=len(digests))
        for batch in load_batches(digests, encoder.size, _BATCH_SIZE[encoder.device.type]):
            loaded = {digests[path]: got for path, got in batch if isinstance(got, np.ndarray)}
            if loaded:
                vectors, grids = encoder(torch.from_numpy(np.stack(list(loaded.values()))))
                cache.add(list(loaded), vectors.cpu().numpy(), grids.cpu().numpy())
            yield from ((digests[path], got) for path, got in batch if isinstance(got, PhotoError))
            bar.advance(task, len(batch))
