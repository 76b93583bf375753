"""Digests of photo files, cached so that an unchanged file is read only once."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rlcap.data.embedded import Address
from rlcap.runtime.console import progress_bar
from rlcap.storage.folder import Folder

DIGESTS = "digests.json"
_CHUNK = 256  # files in flight at once

_Entry = list[int | str]  # size, time of last change, digest


def digest_files(paths: Sequence[Path], folder: Folder) -> dict[Path, str | OSError]:
    """The SHA-256 of each photo's own bytes, or why it cannot be read."""
    known: dict[str, _Entry] = folder.read_json(DIGESTS) if folder.has(DIGESTS) else {}

    def entry(path: Path) -> _Entry | OSError:
        try:
            address = Address.parse(path)
            status = (address.file if address else path).stat()
            stamp: _Entry = [status.st_size, status.st_mtime_ns]
            if known.get(str(path), [])[:2] == stamp:
                return known[str(path)]
            if address:
                return [*stamp, hashlib.sha256(address.read()).hexdigest()]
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
        folder.write_json(DIGESTS, current)
    return {
        path: str(entry[2]) if isinstance(entry, list) else entry for path, entry in entries.items()
    }
