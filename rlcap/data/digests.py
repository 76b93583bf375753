"""Digests of photo files, remembered so that an unchanged file is read only once."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rlcap.runtime.console import progress_bar
from rlcap.storage.folder import Folder

_MEMORY = "digests.json"
_CHUNK = 256  # files in flight at once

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

    entries: dict[Path, _Entry | OSError] = {}
    with ThreadPoolExecutor() as pool, progress_bar() as bar:
        task = bar.add_task("Checking photos", total=len(paths))
        for start in range(0, len(paths), _CHUNK):
            chunk = paths[start : start + _CHUNK]
            entries.update(zip(chunk, pool.map(entry, chunk), strict=True))
            bar.advance(task, len(chunk))
    current = {str(path): entry for path, entry in entries.items() if isinstance(entry, list)}
    if current != known:
        folder.write_json(_MEMORY, current)
    return {
        path: str(entry[2]) if isinstance(entry, list) else entry for path, entry in entries.items()
    }
