"""Leases: locks that expire, for storage without file locks, such as S3."""

import posixpath
import random
import threading
import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

from filelock import Timeout
from pyarrow import fs

from rlcap.runtime.errors import UserError
from rlcap.storage.files import PARTIAL

_RENEWAL_SECONDS = 2
_LIFE_SECONDS = 20
_MIN_REWRITE_SECONDS = 1  # GCS refuses more frequent writes to one name

_held: dict[str, Lease] = {}
"""This process's leases, by the path of their file."""


class Lease:
    """A process writes a file into the folder `path`, and holds the lease if no other is there.

    The holder renews the lease by rewriting its file. A file that has not been rewritten for
    `_LIFE_SECONDS`, by the storage's clock, has expired, and the next process deletes it. The lease
    covers everything below the parent of `path`. Its methods are those of a `FileLock`.
    """

    def __init__(self, filesystem: fs.FileSystem, path: str) -> None:
        self.filesystem, self._path = filesystem, path
        self.lost = False
        """Whether the lease expired while it was held. It is never renewed after that."""
        self._file = ""
        self._renewed_at = 0.0  # by this process's clock
        self._touched_at = 0.0  # likewise, but when the write had ended
        self._written_at = 0.0  # by the storage's clock
        self._released, self._mutex = threading.Event(), threading.Lock()

    def acquire(self, blocking: bool = True) -> Self:
        """Without `blocking`, it gives up as soon as it sees another process renew the lease."""
        seen: dict[str, float] = {}
        while (others := self._try_to_acquire()) is not None:
            self._delete(self._file)
            if not blocking and any(seen.setdefault(n, at) != at for n, at in others.items()):
                raise Timeout(self._path)
            time.sleep(random.SystemRandom().uniform(0, _RENEWAL_SECONDS))
        self._delete_abandoned_uploads()
        _held[self._file] = self
        threading.Thread(target=self._keep_renewing, daemon=True).start()
        return self

    def release(self) -> None:
        del _held[self._file]
        self._released.set()
        with self._mutex, suppress(OSError):  # a file that cannot be deleted expires
            self._delete(self._file)

    def renew(self) -> None:
        """Extends the lease, or sets `lost` if it has expired."""
        with self._mutex:
            if self.lost or self._released.is_set():
                return
            with suppress(OSError):  # the next attempt may still be in time
                self.lost = self._is_overdue() or not self._rewrite()
            self.lost = self.lost or self._is_overdue()
            if self.lost:
                with suppress(OSError):  # a late rewrite may have created the file again
                    self._delete(self._file)

    def _is_overdue(self) -> bool:
        return time.monotonic() - self._renewed_at > _LIFE_SECONDS

    def _rewrite(self) -> bool:
        """Whether it was in time by the storage's clock, which also runs while a machine sleeps."""
        started = time.monotonic()
        if not _exists(self.filesystem, self._file):
            return False
        if started - self._touched_at < _MIN_REWRITE_SECONDS:
            return True
        self._touch()
        written = self.filesystem.get_file_info(self._file).mtime
        if not written or written.timestamp() - self._written_at > _LIFE_SECONDS:
            return False
        self._renewed_at, self._written_at = started, written.timestamp()
        return True

    def _keep_renewing(self) -> None:
        while not self.lost and not self._released.wait(_RENEWAL_SECONDS):
            self.renew()

    def _try_to_acquire(self) -> dict[str, float] | None:
        """Writes a new file. Returns None on success, or else the other files and their times."""
        self._file, self._renewed_at = f"{self._path}/{uuid.uuid4().hex}", time.monotonic()
        self._touch()
        times = {name: at for name, at in self._list().items() if not name.endswith(PARTIAL)}
        if self._file not in times:  # this process stalled, and its file has expired already
            return times
        self._written_at = times.pop(self._file)
        for name in [name for name, at in times.items() if self._written_at - at > _LIFE_SECONDS]:
            del times[name]
            self._delete(name)
        return times or None

    def _delete_abandoned_uploads(self) -> None:
        """An earlier holder that wakes up can then no longer move its upload into place."""
        names = self._list()
        for name in names:
            if name.endswith(PARTIAL) and name.rsplit(".", 2)[0] not in names:
                self._delete(name)

    def _list(self) -> dict[str, float]:
        files = self.filesystem.get_file_info(fs.FileSelector(self._path, allow_not_found=True))
        return {file.path: file.mtime.timestamp() for file in files}

    def _touch(self) -> None:
        self.filesystem.open_output_stream(self._file).close()
        self._touched_at = time.monotonic()

    def _delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self.filesystem.delete_file(path)


def leases_over(filesystem: fs.FileSystem, path: str) -> list[str]:
    """The files of this process's leases that cover the folder `path`, oldest first."""
    return [
        file
        for file, lease in _held.copy().items()
        if lease.filesystem.type_name == filesystem.type_name
        and f"{path}/".startswith(f"{_locked_folder(file)}/")
    ]


def any_lost(files: Iterable[str]) -> bool:
    """Whether this process knows that one of these leases has expired. It sends no request."""
    return any(lease.lost for lease in map(_held.get, files) if lease)


def check_leases(filesystem: fs.FileSystem, files: Iterable[str]) -> None:
    """Raises a `UserError` unless each lease is still held, by this process or by its owner."""
    for file in files:
        if lease := _held.get(file):
            lease.renew()
        if lease.lost if lease else not _exists(filesystem, file):
            raise UserError(
                f"The lock on {_locked_folder(file)} expired, because this command stalled or lost "
                f"its connection for over {_LIFE_SECONDS} seconds. It has stopped, since another "
                "process may be writing there now. Repeat the command to resume."
            )


def staging_path(file: str) -> str:
    """Where the holder of a lease uploads a file before moving it into place."""
    return f"{file}.{uuid.uuid4().hex}{PARTIAL}"


def _locked_folder(file: str) -> str:
    return posixpath.dirname(posixpath.dirname(file))


def _exists(filesystem: fs.FileSystem, path: str) -> bool:
    return filesystem.get_file_info(path).type != fs.FileType.NotFound
