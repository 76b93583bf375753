"""The files below a folder, as a person would list them."""

import os
from collections.abc import Iterator
from pathlib import Path

from rlcap.runtime.console import say

# What macOS adds to archives: a file of metadata under the name of each real one.
_LITTER = "__MACOSX"


def files_below(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """In sorted order, without hidden files and folders. Follows links, except those that loop."""
    if (real := folder.resolve()) in above:
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except PermissionError:
        if not above:
            raise
        say(f"Passing over {folder}: permission denied.")
        return
    for entry in entries:
        if entry.name.startswith(".") or entry.name == _LITTER:
            continue
        if entry.is_dir():
            yield from files_below(folder / entry.name, above | {real})
        else:
            yield folder / entry.name
