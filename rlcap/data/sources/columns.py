"""Which columns of a table hold the photo, its captions and its split."""

import ast
import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from rlcap.data.records import Record
from rlcap.data.sources.fields import as_text
from rlcap.data.splits import split_named
from rlcap.runtime.console import say
from rlcap.runtime.errors import UserError

# For each role, patterns of column names without case, spaces and punctuation. The surest is first.
_PICTURE = "(image|img|photo|picture)"
_USUAL = {
    "image": [
        f"{_PICTURE}?(filename|filepath|path)",
        f"{_PICTURE}(file|name|s)?|file",
        f"{_PICTURE}id",
    ],
    "caption": [r"captions?\d*", r"(text|alttext|sentence|description|comment)s?\d*|references"],
    "split": ["split"],
}
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_LIST = re.compile(rf"\[\s*(?:(?:{_QUOTED})[\s,]*)*\]")


class Layout(NamedTuple):
    """Positions in a row."""

    image: int
    captions: list[int]
    split: int | None = None

    def records(self, row: Sequence[object], where: str) -> Iterator[Record]:
        """One record for each caption in the row. A row with none yields an empty one."""
        cell = row[self.image]
        if isinstance(cell, dict) and "path" in cell:  # the Image feature of Hugging Face
            cell = cell.get("bytes") or cell["path"]
        if isinstance(cell, bytes):
            raise UserError(
                f"{where}: the photos are stored inside the table. Save them as files, and "
                "put their names in a column."
            )
        photo = as_text(cell, "image", where)
        captions = [
            text for i in self.captions for text in _captions(row[i], where) if text.strip()
        ]
        if not photo.strip() and not captions:
            return
        split = None
        if self.split is not None and captions:
            split = split_named(as_text(row[self.split], "split", where), where)
        for caption in captions or [""]:
            yield Record(photo, caption, where, split)


@dataclass(frozen=True)
class Columns:
    """The columns that the user named. The others are recognised by their usual names."""

    image: str | None = None
    captions: Sequence[str] = ()
    split: str | None = None

    def fit(self, header: Sequence[str]) -> bool:
        return bool(self._find("image", header) and self._find("caption", header))

    def layout(self, header: Sequence[str], where: str) -> Layout:
        image, captions, split = (self._find(role, header) for role in _USUAL)
        shown = ", ".join(repr(name[:40]) for name in header)
        for role, found in (("image", image), ("caption", captions), ("split", split)):
            if not found and (role != "split" or self.split):
                wanted = " and ".join(map(repr, self._named(role))) or f"for the {role}"
                raise UserError(
                    f"{where}: there is no column {wanted} among {shown}. "
                    f"Name the right one with --{role}-column."
                )
            # Numbered columns, such as caption_1 and caption_2, are several captions.
            kinds = {_plain(header[i]).rstrip("0123456789") for i in found}
            if len(found) > 1 and (role != "caption" or (len(kinds) > 1 and not self.captions)):
                raise UserError(
                    f"{where}: the {role} could be in column {header[found[0]]!r} or "
                    f"{header[found[-1]]!r}. Name one with --{role}-column, or remove the other."
                )
        say(f"  from the columns {', '.join(repr(header[i]) for i in image + captions + split)}")
        return Layout(image[0], captions, split[0] if split else None)

    def _named(self, role: str) -> list[str]:
        names = {"image": [self.image], "caption": self.captions, "split": [self.split]}[role]
        return [name for name in names if name]

    def _find(self, role: str, header: Sequence[str]) -> list[int]:
        plain = [_plain(name) for name in header]
        if wanted := {_plain(name) for name in self._named(role)}:
            return [i for i, name in enumerate(plain) if name in wanted and wanted <= set(plain)]
        for pattern in _USUAL[role]:
            if found := [i for i, name in enumerate(plain) if re.fullmatch(pattern, name)]:
                return found
        return []


def _plain(name: str) -> str:
    return re.sub(r"[\s_.:#*()-]", "", unicodedata.normalize("NFKC", name).casefold())


def _captions(cell: object, where: str) -> list[str]:
    if isinstance(cell, str) and _LIST.fullmatch(cell.strip()):
        cell = _parse_list(cell)
    return [
        as_text(item, "caption", where) for item in (cell if isinstance(cell, list) else [cell])
    ]


def _parse_list(cell: str) -> list[str] | str:
    """A list of captions that was saved into one cell, as JSON or by pandas."""
    with suppress(ValueError):
        return json.loads(cell)
    with suppress(SyntaxError, ValueError):
        # One by one, since a numpy array is written without commas.
        return [ast.literal_eval(item) for item in re.findall(_QUOTED, cell)]
    return cell
