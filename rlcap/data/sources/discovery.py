"""Which files in a folder hold its captions."""

import re
from collections.abc import Sequence
from pathlib import Path

from rlcap.data.skipped import listing
from rlcap.data.sources.sidecars import pair_sidecars
from rlcap.data.splits import HELD_OUT, split_in_path
from rlcap.runtime.errors import UserError

_COCO = re.compile(r"captions_(train|val)(20\d\d)\.json")
_METADATA = re.compile(r"metadata\.(jsonl|csv|parquet)")
_PUBLISHED = re.compile(r"flickr\d+k\.token\.txt|.+\.token|dataset_.+\.json")
_TABLES = [
    re.compile(r".+\.(csv|tsv|jsonl|ndjson|parquet)|.*caption.*\.(txt|json)"),
    re.compile(r"(?!readme|licen[cs]e).+\.(txt|json)"),
]

CaptionFiles = dict[Path, str | None]
"""Each file, and the split that its name or its folder gives to its photos."""


def published_layout(files: Sequence[Path], folder: Path) -> CaptionFiles:
    """The caption files of COCO, Flickr, Karpathy or a Hugging Face image folder, by name."""
    metadata = _named(files, _METADATA)
    layouts: list[CaptionFiles] = [{file: None} for file in _nearest(_named(files, _PUBLISHED))]
    layouts += filter(None, [_coco(files), _with_splits(metadata, folder)])
    if len(layouts) > 1 or len({file.parent for file in metadata}) < len(metadata):
        raise _several(folder, [file for layout in layouts for file in layout])
    return layouts[0] if layouts else {}


def sidecars(files: Sequence[Path]) -> dict[Path, Path | None]:
    """Each photo's `.txt`, unless most photos have none and there is a table instead."""
    pairs = pair_sidecars(files)
    count = sum(map(bool, pairs.values()))
    chosen = 2 * count > len(pairs) or (count and not _named(files, _TABLES[0]))
    return pairs if chosen else {}


def tables(files: Sequence[Path], folder: Path) -> CaptionFiles:
    """The table nearest the top of the folder, or its tables for train, val and test."""
    for pattern in _TABLES:
        if found := _with_splits(_nearest(_named(files, pattern)), folder):
            if len({_table_of(file, split, folder) for file, split in found.items()}) > 1:
                raise _several(folder, list(found))
            return found
    raise UserError(
        f"{folder} holds no captions that rlcap recognises: no caption file, and no .txt beside "
        "its photos. Give the caption file as the source, and this folder with --images."
    )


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


def _table_of(file: Path, split: str | None, folder: Path) -> str:
    """The same for `train.csv` and `val.csv`, and for shards, but not for `train_old.csv`."""
    name = re.sub(r"-\d+-of-\d+(-[0-9a-f]+)?", "", str(file.relative_to(folder)).lower())
    words = re.split("([a-z]+)", name)
    return "".join(word for word in words if not (split and split_in_path(Path(word))))


def _named(files: Sequence[Path], pattern: re.Pattern[str]) -> list[Path]:
    return [file for file in files if pattern.fullmatch(file.name.lower())]


def _nearest(files: Sequence[Path]) -> list[Path]:
    depth = min((len(file.parts) for file in files), default=0)
    return [file for file in files if len(file.parts) == depth]


def _several(folder: Path, files: Sequence[Path]) -> UserError:
    return UserError(
        f"{folder} holds several files that could be its captions:{listing(files)}\n"
        "Give the right one as the source."
    )
