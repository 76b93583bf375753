"""The caption records that source readers yield, and the photos that they are grouped into."""

from pathlib import Path
from typing import NamedTuple


class Record(NamedTuple):
    """One caption of one photo, as a source gives it."""

    photo: str
    """The photo's file name or path, as the source spells it."""
    caption: str
    where: str
    """The file and the line or entry, for messages."""
    split: str | None = None
    id: str | None = None
    embedded: bool = False
    """Whether `photo` is the address of a photo inside a tar or Parquet file."""
    flagged: bool = False
    """Whether the source marks the caption as spam or as a stock text."""


class CaptionedPhoto(NamedTuple):
    """A photo with all of its captions: one row of a dataset."""

    path: Path
    """The photo's file, or its address inside a tar or Parquet file."""
    references: list[str]
    split: str | None
    id: str | None = None
    digest: str = ""
    """SHA-256 of the photo's bytes, in hex."""
    signature: bytes = b""
    """See `near_copies.py`."""
    group: str = ""
    """The lowest digest among the photo and its copies."""
