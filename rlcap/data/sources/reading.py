"""Reads a folder or a caption file into photos with their captions."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from rlcap.data.locating import locate
from rlcap.data.markers import strip_markers
from rlcap.data.records import CaptionedPhoto, Record
from rlcap.data.sources.columns import Columns
from rlcap.data.sources.discovery import Sidecars, find_captions
from rlcap.data.sources.formats import read_file
from rlcap.data.sources.sidecars import read_sidecars
from rlcap.data.splits import split_in_path
from rlcap.data.tokenizer import MAX_CHARACTERS
from rlcap.data.walking import files_below
from rlcap.runtime.console import say
from rlcap.runtime.errors import UserError

# Visual Genome has about 50 a photo. A training batch holds every caption of its photos.
MAX_CAPTIONS_PER_PHOTO = 500

# Folders that published datasets put beside their photos' folder.
_CAPTION_FOLDERS = ("annotations", "Flickr8k_text")


@dataclass
class Source:
    photos: list[CaptionedPhoto] = field(default_factory=list)
    missing: Counter[str] = field(default_factory=Counter)
    """A message for each photo that is not on disk, and how many captions it has."""
    empty: list[str] = field(default_factory=list)
    """A message for each row or photo that has no caption."""
    flagged: int = 0
    """How many captions were left out because the source flags them."""
    markers: Counter[str] = field(default_factory=Counter)
    """The markers that were removed, such as "<start> <end>", and from how many captions."""


def read_source(path: Path, images: Path | None, columns: Columns, out: Path) -> Source:
    """Reads a folder or a caption file. Files in `out` are rlcap's own, and are ignored."""
    source = Source()
    photos: dict[tuple[Path, str | None], CaptionedPhoto] = {}
    for raw_records, split, folders in read_parts(path, images, columns, out):
        records = _split_by_folder(_clean(raw_records, split, source))
        source.empty += [f"{r.where}: no words for {r.photo}." for r in records if not r.caption]
        records = [record for record in records if record.caption]
        folders = [images] if images else folders
        found = locate([record for record in records if not record.embedded], folders)
        first_mentions: dict[str, str] = {}
        for name, caption, where, split, id_, embedded, _ in records:
            if not (file := Path(name) if embedded else found.get((name, split))):
                message = f"{where}: there is no {name} in {folders[-1]}."
                source.missing[first_mentions.setdefault(name, message)] += 1
                continue
            photo = photos.setdefault((file, split), CaptionedPhoto(file, [], split, id_))
            photo.references.append(caption)
            if len(photo.references) > MAX_CAPTIONS_PER_PHOTO:
                raise UserError(
                    f"{where}: {name} has more than {MAX_CAPTIONS_PER_PHOTO} captions, which is "
                    "the limit. Check that each row names its own photo, or keep fewer captions."
                )
    if not photos and not source.missing:
        reason = " that are not flagged as rejected or precanned" if source.flagged else ""
        raise UserError(f"{path} has no captions{reason}. Check that it is the right source.")
    source.photos = list(photos.values())
    if len({photo.split is None for photo in source.photos}) > 1:
        raise UserError(f"Only some caption files in {path} give splits. Give them in all or none.")
    return source


def read_parts(
    path: Path, images: Path | None, columns: Columns, out: Path
) -> Iterator[tuple[Iterable[Record], str | None, list[Path]]]:
    """Each caption file's records, the split that its name gives, and its photos' folders."""
    if path.is_dir():
        files = [file for file in files_below(path) if not str(file).startswith(f"{out}/")]
        chosen, root = find_captions(files, path, images, columns), path
    else:
        chosen, root = {path: None}, path.parent
    if isinstance(chosen, Sidecars):
        suffixes = sorted({text.suffix for text in chosen.pairs.values() if text})
        say(f"Reading each photo's {' or '.join(suffixes)} file in {path}")
        yield read_sidecars(*chosen), None, [chosen.photo_folder]
        return
    only_test = all(split_in_path(file.relative_to(root)) == "test" for file in chosen)
    for file, split in chosen.items():
        say(f"Reading {file}")
        folders = [file.parent, root]
        if file.parent.name in _CAPTION_FOLDERS:
            folders.append(file.parent.parent)
        records = read_file(file, columns)
        if only_test:  # a published set of test shards, such as test-00000-of-00001.parquet
            records = (r._replace(split=r.split or "test") if r.embedded else r for r in records)
        yield records, split, list(dict.fromkeys(folders))


def _clean(records: Iterable[Record], split: str | None, source: Source) -> list[Record]:
    """Checks the records, drops flagged ones and removes markers, counting both in `source`.

    Records without a split get `split`. A caption with no words becomes empty.
    """
    cleaned = []
    for photo, caption, where, own_split, id_, embedded, flagged in records:
        if flagged:
            source.flagged += 1
            continue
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
        if (stripped := strip_markers(caption)) != caption:
            source.markers[" ".join(dict.fromkeys(caption.replace(stripped, " ", 1).split()))] += 1
            caption = stripped
        if not any(map(str.isalnum, caption)):  # such as "-", which would teach empty captions
            caption = ""
        cleaned.append(Record(photo, caption, where, own_split or split, id_, embedded))
    return cleaned


def _split_by_folder(records: list[Record]) -> list[Record]:
    """Takes splits from paths such as `train/1.jpg` and `test/2.jpg`, where all paths have one."""
    if any(record.split or record.embedded for record in records):
        return records
    splits = {
        name: split_in_path(PurePosixPath(name.replace("\\", "/")).parent)
        for name in {record.photo for record in records}
    }
    named = set(splits.values())
    if None in named or "train" not in named or len(named) == 1:
        return records
    return [record._replace(split=splits[record.photo]) for record in records]
