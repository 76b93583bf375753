"""Digests of photo files, remembered so that an unchanged file is read only once."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rlcap.console import progress_bar
from rlcap.storage import Folder

_MEMORY = "digests.json"

_Entry = list[int | str]  # size, time of last change, digest


def digest_files(paths: Sequence[Path], folder: Folder) -> dict[Path, str | OSError]:
    """Each file's SHA-256, or why it cannot be read."""
    known: dict[str, _Entry] = folder.read_json(_MEMORY) if folder.has(_MEMORY) else {}

    def entry(path: Path) -> _Entry | OSError:
        try:
            status = path.stat()
            stamp: _Entry = [status.st_size, status.st_mtime_ns]
            if known.get(str(path), [])[:2] == stamp:
                return known[str(path)]
            with path.open("rb") as file:
                return [*stamp, hashlib.file_digest(file, "sha256").hexdigest()]
        except OSError as error:
            return error

    with ThreadPoolExecutor() as pool, progress_bar() as bar:
        results = bar.track(pool.map(entry, paths), len(paths), description="Checking photos")
        entries = dict(zip(paths, results, strict=True))
    current = {str(path): entry for path, entry in entries.items() if isinstance(entry, list)}
    if current != known:
        folder.write_json(_MEMORY, current)
    return {
        path: str(entry[2]) if isinstance(entry, list) else entry for path, entry in entries.items()
    }
