"""What every source yields, and what `prepare` makes of it."""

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


class CaptionedPhoto(NamedTuple):
    """A photo on disk with all of its captions: one row of a dataset."""

    path: Path
    references: list[str]
    split: str | None
    id: str | None = None
    digest: str = ""
    """SHA-256 of the file, in hex."""
