"""A lock for storage that has none, such as S3."""

import random
import threading
import time
import uuid
from contextlib import suppress
from typing import Self

from filelock import Timeout
from pyarrow import fs

_RENEWAL_SECONDS = 2
_LIFE_SECONDS = 20


class Lease:
    """Whoever wants it writes a file into the folder `path`, and has it if no other file is there.

    The holder rewrites its file until it lets go, so the file of a killed one lapses. All times are
    the storage's own. The methods are those of a `FileLock`.
    """

    def __init__(self, filesystem: fs.FileSystem, path: str) -> None:
        self._filesystem, self._path = filesystem, path

    def acquire(self, blocking: bool = True) -> Self:
        """Without `blocking`, it waits only until the holder proves to be alive."""
        seen: dict[str, float] = {}
        while rivals := self._apply():
            self._filesystem.delete_file(self._own)
            if not blocking and any(seen.setdefault(n, at) != at for n, at in rivals.items()):
                raise Timeout(self._path)
            time.sleep(random.SystemRandom().uniform(0, _RENEWAL_SECONDS))
        self._released = threading.Event()
        self._renewing = threading.Thread(target=self._renew, daemon=True)
        self._renewing.start()
        return self

    def release(self) -> None:
        self._released.set()
        self._renewing.join()
        with suppress(OSError):  # then it lapses
            self._filesystem.delete_file(self._own)

    def _apply(self) -> dict[str, float]:
        """Writes a new file. Returns the others that have not lapsed, with their times."""
        self._own = f"{self._path}/{uuid.uuid4().hex}"
        self._touch()
        files = self._filesystem.get_file_info(fs.FileSelector(self._path))
        times = {file.path: file.mtime.timestamp() for file in files}
        now = times.pop(self._own)
        for lapsed in [name for name, at in times.items() if now - at > _LIFE_SECONDS]:
            del times[lapsed]
            with suppress(FileNotFoundError):
                self._filesystem.delete_file(lapsed)
        return times

    def _renew(self) -> None:
        while not self._released.wait(_RENEWAL_SECONDS):
            with suppress(OSError):  # the next try may be in time
                self._touch()

    def _touch(self) -> None:
        self._filesystem.open_output_stream(self._own).close()
