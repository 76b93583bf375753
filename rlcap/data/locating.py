"""From the names in a caption file to the photos on disk."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from os.path import expanduser, isdir, isfile  # Path's methods raise on a name that is no path
from pathlib import Path

from rlcap.data.photos import find_photos, is_photo_name
from rlcap.data.records import Record
from rlcap.data.splits import split_in_path
from rlcap.runtime.errors import UserError

Mention = tuple[str, str | None]
"""A photo's name and its split, which tells `train/1.jpg` from `val/1.jpg`."""


def locate(records: Sequence[Record], folders: Sequence[Path]) -> dict[Mention, Path]:
    """The photos that exist, from the first of `folders` that has any."""
    mentions = {(record.photo, record.split): record for record in records}
    for folder in folders:
        if found := _at_their_paths(folder, mentions) or _anywhere_below(folder, mentions):
            return found
    return {}


def _at_their_paths(folder: Path, mentions: dict[Mention, Record]) -> dict[Mention, Path]:
    """Where the names lead to the photos, a namesake in another folder is another photo."""
    found = {}
    indexes: dict[Path, _Index] = {}
    for mention, record in mentions.items():
        name = expanduser(record.photo.replace("\\", "/"))  # noqa: PTH111
        path = Path(os.path.normpath(folder / name))
        if isfile(path):  # noqa: PTH113
            found[mention] = path
            continue
        if path.parent not in indexes:
            indexes[path.parent] = _Index(path.parent.iterdir() if isdir(path.parent) else [])  # noqa: PTH112
        if matches := indexes[path.parent].ending_in(path.name):
            found[mention] = _choose(matches, record, folder)
    return found


def _anywhere_below(folder: Path, mentions: dict[Mention, Record]) -> dict[Mention, Path]:
    index = _Index(find_photos([folder]))
    return {
        mention: _choose(matches, record, folder)
        for mention, record in mentions.items()
        if (matches := index.ending_in(record.photo))
    }


class _Index:
    """Photos by name, with or without the suffix, ignoring what Windows and macOS ignore."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._files = defaultdict(list)
        for file in files:
            if is_photo_name(file.name):
                self._files[_fold(file.name)].append(file)
                self._files[_fold(file.stem)].append(file)

    def ending_in(self, name: str) -> list[Path]:
        parents, _, last = _fold(name).removeprefix("./").rpartition("/")
        files = self._files.get(last, [])
        return [f for f in files if not parents or _fold(str(f.parent)).endswith(f"/{parents}")]


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name.replace("\\", "/")).casefold()


def _choose(matches: list[Path], record: Record, folder: Path) -> Path:
    """The only match, or the only one in the folder of the record's split."""
    if len(matches) > 1 and record.split:
        splits = [split_in_path(Path(os.path.relpath(file.parent, folder))) for file in matches]
        own = zip(matches, splits, strict=True)
        matches = [file for file, split in own if split and split in record.split] or matches
    top, *others = sorted(matches, key=lambda file: len(file.parts))
    for other in others:
        # A deeper file of the same size is a copy: Kaggle's Flickr30k holds itself once more.
        if len(other.parts) == len(top.parts) or other.stat().st_size != top.stat().st_size:
            raise UserError(
                f"{record.where}: {record.photo!r} could be {top} or {other}. "
                "Name the photos' folder with --images, or write each photo's path."
            )
    return top
