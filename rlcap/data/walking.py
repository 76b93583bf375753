"""The files below a folder, as a person would list them."""

import os
from collections.abc import Iterator
from pathlib import Path

# What macOS adds to archives: a file of metadata under the name of each real one.
_LITTER = "__MACOSX"


def files_below(folder: Path) -> Iterator[Path]:
    """In sorted order, without hidden files and folders. Each linked folder is entered once."""
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = _visible(folders)
        yield from (Path(parent, name) for name in _visible(files))


def _visible(names: list[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith(".") and name != _LITTER)
