"""Finds the files in a folder that hold its captions.

A file's content decides whether it is a candidate. Names only rank the candidates.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from rlcap.data.photos import find_photos
from rlcap.data.skipped import listing
from rlcap.data.sources.columns import Columns
from rlcap.data.sources.formats import holds_captions
from rlcap.data.sources.sidecars import Pairs, pair_across_folders, pair_beside
from rlcap.data.splits import HELD_OUT, split_in_path
from rlcap.runtime.console import say
from rlcap.runtime.errors import UserError

_COCO = re.compile(r"captions_(train|val)(20\d\d)\.json")
_METADATA = re.compile(r"metadata\.(jsonl|csv|parquet)")
_PUBLISHED = re.compile(r"flickr\d+k\.token\.txt|.+\.token|dataset_.+\.json")
_TABLES = [
    re.compile(r".+\.(csv|tsv|jsonl|ndjson|parquet)|.*caption.*\.(txt|json)"),
    re.compile(r"(?!readme|licen[cs]e).+\.(txt|json)"),
]
_TAR = re.compile(r".+\.tar")
_SHARD_NUMBER = re.compile(
    r"-\d+-of-\d+(-[0-9a-f]+)?|(part|shard|chunk)[-_]?\d+|(?<!\d)0\d{2,}(?=\.(parquet|tar)$)"
)

CaptionFiles = dict[Path, str | None]
"""Each file, and the split that its name or its folder gives to its photos."""

_Check = Callable[[Path], bool | None]


class Sidecars(NamedTuple):
    pairs: Pairs
    photo_folder: Path


def find_captions(
    files: Sequence[Path], folder: Path, images: Path | None, columns: Columns
) -> CaptionFiles | Sidecars:
    """`files` are all those below `folder`. `images` is the photos' folder, if it was given."""
    has_captions = cache(partial(holds_captions, columns=columns))
    if chosen := _published_layout(files, folder, has_captions):
        return chosen
    beside = pair_beside(files)
    if 2 * _count(beside) > len(beside):
        return Sidecars(beside, folder)
    sidecar_files = set(beside.values())
    others = [file for file in files if file not in sidecar_files]
    # Without loose photos, a table beside the shards can only be their index.
    finders = [_tables, _shards] if beside or images else [_shards, _tables]
    for find in finders:
        if chosen := find(others, folder, has_captions):
            return chosen
    photos = list(find_photos([images])) if images else list(beside)
    apart = pair_across_folders(files, folder, photos, images or folder)
    if _count(apart) > _count(beside):
        pairs = {photo: beside.get(photo) or text for photo, text in apart.items()}
        return Sidecars(pairs, images or folder)
    if _count(beside) and not any(_lists_photos(f, beside) for f in _named(files, _TABLES[0])):
        return Sidecars(beside, folder)
    # Reading the most likely file tells the user what it lacks.
    if chosen := _tables(others, folder, lambda _: True) or _shards(files, folder, lambda _: True):
        return chosen
    raise UserError(
        f"{folder} holds no captions that rlcap recognises: no caption file, and no .txt for its "
        "photos. Give the caption file as the source, and this folder with --images."
    )


def _count(pairs: Pairs) -> int:
    return sum(map(bool, pairs.values()))


def _lists_photos(file: Path, pairs: Pairs) -> bool:
    """Whether a file names some of the photos, as a table with unusual column names would."""
    with file.open("rb") as stream:
        head = stream.read(10_000).decode(errors="ignore")
    return any(photo.name in head for photo in pairs)


def _published_layout(files: Sequence[Path], folder: Path, has_captions: _Check) -> CaptionFiles:
    """The caption files of COCO, Flickr, Karpathy or a Hugging Face image folder."""
    metadata = _whole_tables(_named(files, _METADATA), folder, has_captions)
    published = _nearest(list(filter(has_captions, _named(files, _PUBLISHED))))
    layouts: list[CaptionFiles] = [{file: None} for file in published]
    layouts += filter(None, [_coco(files), _with_splits(metadata, folder)])
    if len(layouts) > 1 or len({file.parent for file in metadata}) < len(metadata):
        raise _several(folder, [file for layout in layouts for file in layout])
    return layouts[0] if layouts else {}


def _tables(files: Sequence[Path], folder: Path, has_captions: _Check) -> CaptionFiles:
    """The table nearest the top of the folder, which may have a file for each split or shard."""
    for pattern in _TABLES:
        for _, level in groupby(sorted(_named(files, pattern), key=_depth), key=_depth):
            if found := _with_splits(_whole_tables(list(level), folder, has_captions), folder):
                if len({_table_name(file, split, folder) for file, split in found.items()}) > 1:
                    raise _several(folder, list(found))
                return found
    return {}


def _shards(files: Sequence[Path], folder: Path, has_captions: _Check) -> CaptionFiles:
    return _with_splits(_whole_tables(_named(files, _TAR), folder, has_captions), folder)


def _whole_tables(files: Sequence[Path], folder: Path, has_captions: _Check) -> list[Path]:
    """The files that hold captions, and the other splits and shards of the same tables.

    So a damaged `val.csv` is reported and not lost. Test sets often come without captions.
    """
    splits = {file: split_in_path(file.relative_to(folder)) for file in files}
    names = {file: _table_name(file, split, folder) for file, split in splits.items()}
    tables = {names[file] for file in files if has_captions(file)}
    chosen = []
    for file in files:
        if names[file] not in tables:
            continue
        if has_captions(file) is not False or splits[file] != "test":
            chosen.append(file)
        else:
            say(f"Skipping {file}: it has no captions.")
    return chosen


def _coco(files: Sequence[Path]) -> CaptionFiles:
    """Of several years, the latest that has its photos here."""
    found = {file: match for file in files if (match := _COCO.fullmatch(file.name.lower()))}
    if not found:
        return {}
    folders = {file.parent.name for file in files}
    year = max((f"train{match[2]}" in folders, match[2]) for match in found.values())[1]
    chosen = _nearest([file for file, match in found.items() if match[2] == year])
    if len(chosen) == 1:
        return {chosen[0]: None}
    return {file: "train" if found[file][1] == "train" else HELD_OUT for file in chosen}


def _with_splits(files: Sequence[Path], folder: Path) -> CaptionFiles:
    splits = {file: split_in_path(file.relative_to(folder)) for file in files}
    named = set(splits.values())
    return splits if len(named) > 1 and None not in named else dict.fromkeys(files)


def _table_name(file: Path, split: str | None, folder: Path) -> str:
    """The same for `train.csv` and `val.csv`, and for shards, but not for `train_old.csv`."""
    name = _SHARD_NUMBER.sub("", str(file.relative_to(folder)).lower())
    words = re.split("([a-z]+)", name)
    return "".join(word for word in words if not (split and split_in_path(Path(word))))


def _named(files: Sequence[Path], pattern: re.Pattern[str]) -> list[Path]:
    return [file for file in files if pattern.fullmatch(file.name.lower())]


def _depth(file: Path) -> int:
    return len(file.parts)


def _nearest(files: Sequence[Path]) -> list[Path]:
    depth = min(map(_depth, files), default=0)
    return [file for file in files if _depth(file) == depth]


def _several(folder: Path, files: Sequence[Path]) -> UserError:
    return UserError(
        f"{folder} holds several files that could be its captions:{listing(files)}\n"
        "Give the right one as the source."
    )
