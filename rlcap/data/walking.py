"""Lists the files below a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from rlcap.runtime.console import say

# What macOS adds to archives: a file of metadata under the name of each real one.
_MACOS_METADATA = "__MACOSX"


def files_below(folder: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """In sorted order, without hidden files and folders. Follows links, except those that loop."""
    if (real := folder.resolve()) in ancestors:
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except PermissionError:
        if not ancestors:
            raise
        say(f"Skipping {folder}: permission denied.")
        return
    for entry in entries:
        if entry.name.startswith(".") or entry.name == _MACOS_METADATA:
            continue
        if entry.is_dir():
            yield from files_below(folder / entry.name, ancestors | {real})
        else:
            yield folder / entry.name
