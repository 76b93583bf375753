"""Finds the photos of a source that are copies of each other, also after resizing or re-saving."""

from collections.abc import Mapping, Sequence

import numpy as np

from rlcap.data.near_copies import SIGNATURE_BYTES, copy_groups, signature
from rlcap.data.photos import PhotoError, load_batches
from rlcap.data.records import CaptionedPhoto
from rlcap.runtime.console import progress_bar

_BATCH_SIZE = 64


def compute_signatures(
    photos: Sequence[CaptionedPhoto], known: Mapping[str, bytes]
) -> dict[str, bytes | PhotoError]:
    """For each digest, the photo's signature or why it cannot be read. `known` ones are kept."""
    signatures: dict[str, bytes | PhotoError] = dict(known)
    paths = {photo.digest: photo.path for photo in photos if photo.digest not in known}

    def load(digest: str) -> np.ndarray:
        return np.frombuffer(signature(paths[digest]), np.uint8)

    with progress_bar() as bar:
        task = bar.add_task("Looking for copies", total=len(paths))
        for batch in load_batches(paths, load, _BATCH_SIZE):
            signatures |= {d: x if isinstance(x, PhotoError) else x.tobytes() for d, x in batch}
            bar.advance(task, len(batch))
    return signatures


def signatures_of(photos: Sequence[CaptionedPhoto]) -> np.ndarray:
    """[R, SIGNATURE_BYTES]"""
    content = b"".join(photo.signature for photo in photos)
    return np.frombuffer(content, np.uint8).reshape(-1, SIGNATURE_BYTES)


def with_groups(photos: Sequence[CaptionedPhoto]) -> list[CaptionedPhoto]:
    """Gives photos that have their signatures the lowest digest among their copies as `group`."""
    labels = copy_groups(signatures_of(photos)).tolist()
    lowest: dict[int, str] = {}
    for label, photo in zip(labels, photos, strict=True):
        lowest[label] = min(photo.digest, lowest.get(label, photo.digest))
    return [
        photo._replace(group=lowest[label]) for label, photo in zip(labels, photos, strict=True)
    ]
