"""Turns the rows of any kind of table into records. A cell may hold several photos or captions."""

import ast
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rlcap.data.embedded import Address
from rlcap.data.photos import is_photo_name
from rlcap.data.records import Record
from rlcap.data.sources.fields import as_captions, as_text, is_true
from rlcap.data.splits import split_named
from rlcap.data.token_lists import captions_from_lists
from rlcap.runtime.errors import UserError

_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_LIST = re.compile(rf"\[\s*(?:(?:{_QUOTED})[\s,]*)*\]")
_NESTED_LIST = re.compile(rf"\[\s*(?:{_LIST.pattern}[\s,]*)+\]")
_PHOTO_SEPARATOR = re.compile(r"[,;|\n]")


class Layout(NamedTuple):
    """The positions of a table's columns."""

    images: list[int]
    captions: list[int]
    split: int | None = None
    flags: Sequence[int] = ()


class _Row(NamedTuple):
    where: str
    photos: list[str | Address]
    captions: list[str]
    split: str | None
    flagged: bool


def read_rows(
    rows: Iterable[tuple[str, Sequence[object]]], layout: Layout, file: Path
) -> Iterator[Record]:
    """A record for each caption of each photo. A row with no caption yields an empty one."""
    parsed = _parse_rows(rows, layout, file)
    several = [row for row in parsed if len(row.photos) > 1 and row.captions]
    if several and all(len(row.photos) == len(row.captions) for row in several):
        raise UserError(
            f"{several[0].where} has as many captions as photos, so each caption could describe "
            "one photo or all of them. Give each photo a row of its own."
        )
    for where, photos, captions, split, flagged in parsed:
        for photo in photos or ([""] if captions else []):
            name = str(photo.as_path()) if isinstance(photo, Address) else photo
            for caption in captions or [""]:
                yield Record(name, caption, where, split, None, isinstance(photo, Address), flagged)


def _parse_rows(
    rows: Iterable[tuple[str, Sequence[object]]], layout: Layout, file: Path
) -> list[_Row]:
    """Whether lists hold tokens or captions is decided for the whole file, after reading it."""
    parsed, lists = [], []
    for where, cells in rows:
        groups = []
        for index in layout.captions:
            captions, is_flat_list = _captions(cells[index], where)
            groups.append(captions)
            if is_flat_list:
                lists.append(captions)
        split = None
        if layout.split is not None and any(text.strip() for group in groups for text in group):
            split = split_named(as_text(cells[layout.split], "split", where), where)
        photos = [photo for index in layout.images for photo in _photos(cells[index], where)]
        flagged = any(is_true(cells[index]) for index in layout.flags)
        parsed.append((where, list(dict.fromkeys(photos)), groups, split, flagged))
    for items, captions in zip(lists, captions_from_lists(lists, str(file)), strict=True):
        items[:] = captions
    return [
        _Row(
            where,
            photos,
            [text for group in groups for text in group if text.strip()],
            split,
            flagged,
        )
        for where, photos, groups, split, flagged in parsed
    ]


def _photos(cell: object, where: str) -> list[str | Address]:
    if isinstance(cell, Address):
        return [cell]
    if isinstance(cell := _parse_list(cell), list):
        return [photo for item in cell for photo in _photos(item, where)]
    if isinstance(cell, dict) and "path" in cell:  # the Image feature of Hugging Face
        cell = cell["path"]
    text = as_text(cell, "image", where)
    names = [name.strip() for name in _PHOTO_SEPARATOR.split(text) if name.strip()]
    if len(names) > 1 and all(map(is_photo_name, names)):
        return [*names]
    return [text] if text.strip() else []


def _captions(cell: object, where: str) -> tuple[list[str], bool]:
    """A cell's strings, and whether they are a flat list, which may be one caption's tokens."""
    if not isinstance(cell := _parse_list(cell), list):
        return [as_text(cell, "caption", where)], False
    captions = [caption for item in cell for caption in as_captions(item, where)]
    return captions, not any(isinstance(item, list) for item in cell)


def _parse_list(cell: object) -> object:
    """Parses a list that was saved as text, in JSON or by pandas. Other cells are unchanged."""
    if not isinstance(cell, str) or not (text := cell.strip()).startswith("["):
        return cell
    if _NESTED_LIST.fullmatch(text):
        return [_parse_list(inner) for inner in _LIST.findall(text[1:-1])]
    if _LIST.fullmatch(text):
        with suppress(ValueError):
            return json.loads(text)
        with suppress(SyntaxError, ValueError):
            # Item by item, since a numpy array is written without commas.
            return [ast.literal_eval(item) for item in re.findall(_QUOTED, text)]
    return cell
