"""Finds the photos on disk that a caption file names."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from os.path import expanduser, isdir, isfile  # Path's methods raise on a name that is no path
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from rlcap.data.photos import find_photos, is_photo_name
from rlcap.data.records import Record
from rlcap.data.splits import split_in_path
from rlcap.runtime.errors import UserError

_ABSOLUTE = re.compile(r"[/\\~]|[a-z]:[/\\]|[a-z][a-z0-9+]*://", re.IGNORECASE)  # or a URL
_UPLOAD_PREFIX = re.compile(r"(?<=/)[0-9a-f]{8}-(?=[^/]+$)")  # Label Studio adds it to a name

Mention = tuple[str, str | None]
"""A photo's name and its split, which tells `train/1.jpg` from `val/1.jpg`."""


def locate(records: Sequence[Record], folders: Sequence[Path]) -> dict[Mention, Path]:
    """The photos that exist, from the first of `folders` that has any."""
    mentions = {(record.photo, record.split): record for record in records}
    if not mentions:
        return {}
    for folder in folders:
        if found := _at_their_paths(folder, mentions) or _anywhere_below(folder, mentions):
            return found | _by_file_name(folder, mentions, found)
    for folder in folders:
        if found := _by_file_name(folder, mentions, {}):
            return found
    return {}


def _at_their_paths(folder: Path, mentions: dict[Mention, Record]) -> dict[Mention, Path]:
    """Takes each name as a path from the folder. Files in other folders do not match."""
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


def _by_file_name(
    folder: Path, mentions: dict[Mention, Record], found: dict[Mention, Path]
) -> dict[Mention, Path]:
    """Matches paths from another machine, and URLs, by as much of their end as fits a photo.

    A match is dropped if the photo is better explained by another path, as `dogs/1.jpg` is when
    the caption file names both `/old/cats/1.jpg` and `/old/dogs/1.jpg`.
    """
    foreign = {m: r for m, r in mentions.items() if m not in found and _is_foreign(r.photo, found)}
    if not foreign:
        return {}
    index = _Index(find_photos([folder]))
    named_folders = {PurePosixPath(_fold(name)).parent.name for name, _ in mentions}
    claims = defaultdict(list)
    for mention, record in foreign.items():
        length, matches = index.longest_ending(record.photo)
        if length == 1:
            matches = [file for file in matches if _may_be(file, record, folder, named_folders)]
        if matches:
            claims[_choose(matches, record, folder)].append((length, mention))
    taken = set(found.values())
    matched: dict[Mention, Path] = {}
    for file, claimed in claims.items():
        longest = max(length for length, _ in claimed)
        best = [mention for length, mention in claimed if length == longest and file not in taken]
        if others := [name for name, _ in best if _url_path(name) != _url_path(best[0][0])]:
            raise UserError(
                f"{mentions[best[0]].where}: {best[0][0]!r} and {others[0]!r} could both be "
                f"{file}. Write each photo's path from {folder}."
            )
        matched |= dict.fromkeys(best, file)
    return matched


def _is_foreign(name: str, found: dict[Mention, Path]) -> bool:
    """If other photos were found, only a path whose folder is not on this machine counts."""
    return not found or bool(_ABSOLUTE.match(name) and not isdir(Path(name).parent))  # noqa: PTH112


def _may_be(file: Path, record: Record, folder: Path, named_folders: set[str]) -> bool:
    """Whether a file that matches only by its name may be the record's photo."""
    if file.parent == folder:
        return True
    own, local = PurePosixPath(_fold(record.photo)).parent, file.parent.relative_to(folder)
    split = split_in_path(own) or record.split
    if _fold(local.name) in named_folders or (split and (split_in_path(local) or "") not in split):
        return False
    # TextCaps writes train/1.jpg for train_images/1.jpg.
    return bool(_ABSOLUTE.match(record.photo)) or own.name in _fold(local.name)


def _url_path(name: str) -> str:
    """A URL without its query. Label Studio gives a local file's path in the query, as `?d=`."""
    return unquote(name.replace("?d=", "/").partition("?")[0])


class _Index:
    """Photos by name, with or without the suffix, ignoring case and Unicode normalisation."""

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

    def longest_ending(self, name: str) -> tuple[int, list[Path]]:
        """The photos that match the most components at the end of a path, and how many."""
        for spelling in (name, _url_path(name), _UPLOAD_PREFIX.sub("", _url_path(name))):
            parts = _fold(spelling).split("/")
            for length in range(len(parts), 0, -1):
                if matches := self.ending_in("/".join(parts[-length:])):
                    return length, matches
        return 0, []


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
        # A deeper file of the same size is a copy: Kaggle's Flickr30k has a nested one.
        if len(other.parts) == len(top.parts) or other.stat().st_size != top.stat().st_size:
            raise UserError(
                f"{record.where}: {record.photo!r} could be {top} or {other}. "
                "Name the photos' folder with --images, or write each photo's path."
            )
    return top
