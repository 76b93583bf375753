"""Finds the columns of a table that hold the photo, its captions and its split."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from rlcap.data.sources.fields import FLAGS
from rlcap.data.sources.rows import Layout
from rlcap.runtime.console import say
from rlcap.runtime.errors import UserError

# For each role, patterns of column names without case, spaces and punctuation. Earlier ones win.
_PICTURE = "(image|img|photo|picture)"
_NAME_PATTERNS = {
    "image": [
        f"{_PICTURE}?(filename|filepath|path)",
        f"{_PICTURE}(file|name|s)?|file",
        f"{_PICTURE}id",
        rf"{_PICTURE}?(filename|filepath|path)(s|\d+)|{_PICTURE}(file|name)?(s|\d+)|files",
        f"jpe?g|png|webp|{_PICTURE}(bytes|data)",
        f"{_PICTURE}url",
    ],
    "caption": [
        r"captions?\d*",
        r"(text|alttext|sentence|description|comment)s?\d*|references",
        "caption(str|text)|txt",
        "(caption)?tokens",
    ],
    "split": ["split"],
}


@dataclass(frozen=True)
class Columns:
    """The columns that the user named. The others are recognised by their usual names."""

    image: str | None = None
    captions: Sequence[str] = ()
    split: str | None = None

    def fit(self, header: Sequence[str]) -> bool:
        return bool(self._find("image", header) and self._find("caption", header))

    def image_columns(self, header: Sequence[str]) -> list[int]:
        return self._find("image", header)

    def layout(self, header: Sequence[str], where: str) -> Layout:
        image, captions, split = (self._find(role, header) for role in _NAME_PATTERNS)
        shown = ", ".join(repr(name[:40]) for name in header)
        for role, found in (("image", image), ("caption", captions), ("split", split)):
            if not found and (role != "split" or self.split):
                wanted = " and ".join(map(repr, self._named(role))) or f"for the {role}"
                raise UserError(
                    f"{where}: there is no column {wanted} among {shown}. "
                    f"Name the right one with --{role}-column."
                )
            # Numbered columns, such as caption_1 and caption_2, are several captions or photos.
            kinds = {_normalise(header[i]).rstrip("0123456789") for i in found}
            if role == "caption":
                may_repeat = len(kinds) == 1 or bool(self.captions)
            else:
                numbered = all(_normalise(header[i])[-1:].isdigit() for i in found)
                may_repeat = role == "image" and len(kinds) == 1 and numbered
            if len(found) > 1 and not may_repeat:
                raise UserError(
                    f"{where}: the {role} could be in column {header[found[0]]!r} or "
                    f"{header[found[-1]]!r}. Name one with --{role}-column, or remove the other."
                )
        flags = [i for i, name in enumerate(header) if _normalise(name) in map(_normalise, FLAGS)]
        say(f"  from the columns {', '.join(repr(header[i]) for i in image + captions + split)}")
        return Layout(image, captions, split[0] if split else None, flags)

    def _named(self, role: str) -> list[str]:
        names = {"image": [self.image], "caption": self.captions, "split": [self.split]}[role]
        return [name for name in names if name]

    def _find(self, role: str, header: Sequence[str]) -> list[int]:
        normalised = [_normalise(name) for name in header]
        if wanted := {_normalise(name) for name in self._named(role)}:
            return [
                i
                for i, name in enumerate(normalised)
                if name in wanted and wanted <= set(normalised)
            ]
        for pattern in _NAME_PATTERNS[role]:
            if found := [i for i, name in enumerate(normalised) if re.fullmatch(pattern, name)]:
                return found
        return []


def _normalise(name: str) -> str:
    return re.sub(r"[\s_.:#*()-]", "", unicodedata.normalize("NFKC", name).casefold())
