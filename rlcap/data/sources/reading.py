"""From a folder or a caption file to photos with their captions."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from rlcap.data.locating import locate
from rlcap.data.records import CaptionedPhoto, Record
from rlcap.data.sources.columns import Columns
from rlcap.data.sources.discovery import CaptionFiles, published_layout, sidecars, tables
from rlcap.data.sources.formats import read_file
from rlcap.data.sources.sidecars import read_sidecars
from rlcap.data.splits import split_in_path
from rlcap.data.tokenizer import MAX_CHARACTERS
from rlcap.data.walking import files_below
from rlcap.runtime.console import say
from rlcap.runtime.errors import UserError

# Folders that published datasets put beside their photos' folder.
_CAPTION_FOLDERS = ("annotations", "Flickr8k_text")


@dataclass
class Source:
    photos: list[CaptionedPhoto] = field(default_factory=list)
    missing: Counter[str] = field(default_factory=Counter)
    """A message for each photo that is not on disk, and how many captions it has."""
    empty: list[str] = field(default_factory=list)
    """A message for each row or photo that has no caption."""


def read_source(path: Path, images: Path | None, columns: Columns, out: Path) -> Source:
    """Reads a folder or a caption file. Files in `out` are rlcap's own, and are passed over."""
    source = Source()
    photos: dict[tuple[Path, str | None], CaptionedPhoto] = {}
    for records, folders in _read(path, columns, out):
        source.empty += [f"{r.where}: no words for {r.photo}." for r in records if not r.caption]
        records = [record for record in records if record.caption]
        folders = [images] if images else folders
        found = locate(records, folders)
        first_mentions: dict[str, str] = {}
        for name, caption, where, split, id_ in records:
            if file := found.get((name, split)):
                photos.setdefault(
                    (file, split), CaptionedPhoto(file, [], split, id_)
                ).references.append(caption)
            else:
                message = f"{where}: there is no {name} in {folders[-1]}."
                source.missing[first_mentions.setdefault(name, message)] += 1
    if not photos and not source.missing:
        raise UserError(f"{path} has no captions. Check that it is the right one, and filled in.")
    source.photos = list(photos.values())
    if len({photo.split is None for photo in source.photos}) > 1:
        raise UserError(f"Only some caption files in {path} give splits. Give them in all or none.")
    return source


def _read(path: Path, columns: Columns, out: Path) -> Iterator[tuple[list[Record], list[Path]]]:
    """The records of each caption file, and the folders where its photos may be."""
    chosen: CaptionFiles = {path: None}
    if path.is_dir():
        files = [file for file in files_below(path) if not str(file).startswith(f"{out}/")]
        chosen = published_layout(files, path)
        if not chosen and (pairs := sidecars(files)):
            say(f"Reading the .txt beside each photo in {path}")
            yield _split_by_folder(_checked(read_sidecars(pairs, path))), [path]
            return
        chosen = chosen or tables(files, path)
    for file, split in chosen.items():
        say(f"Reading {file}")
        records = _checked(read_file(file, columns), split)
        folders = [file.parent, *([path] if path.is_dir() else [])]
        if file.parent.name in _CAPTION_FOLDERS:
            folders.append(file.parent.parent)
        yield _split_by_folder(records), list(dict.fromkeys(folders))


def _checked(records: Iterable[Record], split: str | None = None) -> list[Record]:
    """Gives `split` to records that have none, and empties captions that have no words."""
    checked = []
    for photo, caption, where, own_split, id_ in records:
        photo, caption = photo.strip(), caption.replace("\r\n", "\n").strip()
        if not photo:
            raise UserError(f"{where} names no photo. Write the photo's file name in every row.")
        if len(caption) > MAX_CHARACTERS:
            raise UserError(
                f"{where}: the caption has {len(caption):,} characters, and the limit is "
                f"{MAX_CHARACTERS:,}. Shorten it."
            )
        try:
            f"{photo}{caption}{id_}".encode()
        except UnicodeEncodeError:
            raise UserError(
                f"{where}: {photo!r} or its caption is not valid Unicode. Type it again."
            ) from None
        if not any(map(str.isalnum, caption)):  # such as "-", which would teach silence
            caption = ""
        checked.append(Record(photo, caption, where, own_split or split, id_))
    return checked


def _split_by_folder(records: list[Record]) -> list[Record]:
    """Takes splits from paths such as `train/1.jpg` and `test/2.jpg`, where all paths have one."""
    if any(record.split for record in records):
        return records
    splits = {
        name: split_in_path(PurePosixPath(name.replace("\\", "/")).parent)
        for name in {record.photo for record in records}
    }
    named = set(splits.values())
    if None in named or "train" not in named or len(named) == 1:
        return records
    return [record._replace(split=splits[record.photo]) for record in records]
