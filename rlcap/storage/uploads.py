"""Atomic writes of files on remote storage."""

import posixpath
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from pyarrow import fs

from rlcap.storage.files import PARTIAL
from rlcap.storage.leases import check_leases, staging_path

_MAX_MOVE_BYTES = 5 * 10**9  # S3 cannot copy a larger object in one request


def is_object_store(filesystem: fs.FileSystem) -> bool:
    """In an object store an upload is atomic, and a folder is only a prefix of file names."""
    return filesystem.type_name in ("s3", "gcs")


def make_folder(filesystem: fs.FileSystem, path: str) -> None:
    if not is_object_store(filesystem):
        filesystem.create_dir(path)


@contextmanager
def atomic_upload(
    filesystem: fs.FileSystem, path: str, leases: Sequence[str]
) -> Iterator[IO[bytes]]:
    """Opens a local file, and uploads it to `path` if the block succeeds and `leases` still hold.

    pyarrow cannot abort a remote stream, so writing to one directly could commit half a file.
    """
    with tempfile.NamedTemporaryFile(prefix="rlcap-") as file:
        yield file
        file.flush()
        check_leases(filesystem, leases)
        make_folder(filesystem, posixpath.dirname(path))
        too_large = Path(file.name).stat().st_size > _MAX_MOVE_BYTES
        if is_object_store(filesystem) and (too_large or not leases):
            fs.copy_files(file.name, path, None, filesystem)
            return
        # The next holder of a lease deletes what is staged under it. So however long this process
        # stalls from here on, its file cannot replace one of the next holder's.
        staged = staging_path(leases[-1]) if leases else path + PARTIAL
        try:
            fs.copy_files(file.name, staged, None, filesystem)
            check_leases(filesystem, leases)
            filesystem.move(staged, path)
        except BaseException:
            with suppress(OSError):
                filesystem.delete_file(staged)
            check_leases(filesystem, leases)  # a lost lease explains a failed move
            raise
