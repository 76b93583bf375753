"""Flickr8k and Flickr30k: numbered captions, one on each line."""

import re
from collections.abc import Iterator
from pathlib import Path

from rlcap.data.records import Record
from rlcap.data.text import numbered_lines, read_text
from rlcap.runtime.errors import UserError

_OFFICIAL = re.compile(r"([^\t,;|]+?)#\d+ *(?:\t|$)([^\t]*)\s*")
_KAGGLE_HEADER = re.compile(r"image_name\| comment_number\| comment\s*")
# One line of Kaggle's Flickr30k lacks the second bar.
_KAGGLE = re.compile(r"([^|]+)\| *\d+(?:\|| )(.*)")
_QUOTED_BY_A_SPREADSHEET = re.compile(r'"((?:[^"]|"")*)"')
_SPLIT_LISTS = {
    "train": "Flickr_8k.trainImages.txt",
    "val": "Flickr_8k.devImages.txt",
    "test": "Flickr_8k.testImages.txt",
}


def is_flickr(text: str) -> bool:
    first = text.lstrip().partition("\n")[0]
    return bool(_KAGGLE_HEADER.fullmatch(first) or ("\t" in first and _OFFICIAL.fullmatch(first)))


def read_flickr(text: str, file: Path) -> Iterator[Record]:
    lines = numbered_lines(text)
    pattern, example = _OFFICIAL, "photo.jpg#0<tab>caption"
    if _KAGGLE_HEADER.fullmatch(lines[0][1].lstrip()):
        pattern, example, lines = _KAGGLE, "photo.jpg| 0| caption", lines[1:]
    splits = _listed_splits(file.parent)
    for number, line in lines:
        where = f"{file}, line {number}"
        if not (match := pattern.fullmatch(line)):
            raise UserError(f"{where} is not of the form {example}. Correct or remove it.")
        photo, caption = match[1].strip(), match[2]
        if '""' in caption and (quoted := _QUOTED_BY_A_SPREADSHEET.fullmatch(caption)):
            caption = quoted[1].replace('""', '"')
        for split in splits.get(photo, ["unused"]) if splits else [None]:
            yield Record(photo, caption, where, split)


def _listed_splits(folder: Path) -> dict[str, set[str]]:
    """The splits that Flickr8k's lists give each photo."""
    splits: dict[str, set[str]] = {}
    for split, name in _SPLIT_LISTS.items():
        if (folder / name).exists():
            for _, line in numbered_lines(read_text(folder / name)):
                splits.setdefault(line.strip(), set()).add(split)
    return splits
