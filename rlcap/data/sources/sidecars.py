"""A `.txt` beside each photo, with one caption on each line."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rlcap.data.photos import is_photo_name
from rlcap.data.records import Record
from rlcap.data.text import numbered_lines, read_text


def pair_sidecars(files: Sequence[Path]) -> dict[Path, Path | None]:
    """Each photo's `photo.jpg.txt` or `photo.txt`."""
    texts = {file.with_suffix(""): file for file in files if file.suffix.lower() == ".txt"}
    return {
        file: texts.get(file) or texts.get(file.with_suffix(""))
        for file in files
        if is_photo_name(file.name)
    }


def read_sidecars(pairs: dict[Path, Path | None], folder: Path) -> Iterator[Record]:
    """A photo with no text yields an empty caption, so that it is reported."""
    for photo, text in pairs.items():
        name = photo.relative_to(folder).as_posix()
        lines = numbered_lines(read_text(text)) if text else []
        for number, line in lines:
            yield Record(name, line, f"{text}, line {number}")
        if not lines:
            yield Record(name, "", str(text or photo))
