"""Photos without captions, on which G practises in adversarial rounds."""

from collections.abc import Sequence

from rlcap.data.copies import signatures_of
from rlcap.data.near_copies import find_copies
from rlcap.data.photo_listing import list_photos
from rlcap.data.records import CaptionedPhoto
from rlcap.data.store import UNCAPTIONED


def list_uncaptioned(path: str) -> list[CaptionedPhoto]:
    """The photos in a folder, a tar file or a Parquet file."""
    return [CaptionedPhoto(photo, [], UNCAPTIONED, str(photo)) for photo in list_photos(path)]


def without_copies(
    photos: Sequence[CaptionedPhoto], captioned: Sequence[CaptionedPhoto]
) -> list[CaptionedPhoto]:
    """One of each file in `photos`, unless it is in `captioned` or is a copy of a photo there."""
    digests = {photo.digest for photo in captioned}
    distinct = list({p.digest: p for p in reversed(photos) if p.digest not in digests}.values())
    copies = find_copies(signatures_of(distinct), signatures_of(captioned))
    return [photo for photo, is_copy in zip(distinct, copies, strict=True) if not is_copy]
