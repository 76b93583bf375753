"""Keeps `prepare` from replacing a local dataset while a run trains on it.

The lock is on the file itself, so it also works in a read-only folder. Other storage has no such
lock. There, every process of a run checks the dataset's fingerprint, and stops if it has changed.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from rlcap.runtime.errors import UserError
from rlcap.storage.folder import Folder


def reading(folder: Folder, name: str) -> AbstractContextManager[None]:
    return _locked(folder, name, exclusive=False)


def without_readers(folder: Folder, name: str) -> AbstractContextManager[None]:
    return _locked(folder, name, exclusive=True)


@contextmanager
def _locked(folder: Folder, name: str, exclusive: bool) -> Iterator[None]:
    if not (os.name == "posix" and folder.is_local and folder.has(name)):
        yield
        return
    import fcntl  # POSIX only

    with Path(folder.path, name).open("r+b" if exclusive else "rb") as file:
        try:
            fcntl.flock(file, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
        except BlockingIOError:
            other = "A run is training on" if exclusive else "`rlcap prepare` is replacing"
            raise UserError(
                f"{other} {folder}. Repeat this command when that has ended. No work is lost."
            ) from None
        except OSError:
            pass  # this disk has no locks, so only the fingerprint guards the run
        yield
