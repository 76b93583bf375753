"""Atomic writes of local files. This does not import pyarrow, which would slow `rlcap score`."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from rlcap.runtime.errors import UserError

PARTIAL = ".partial"
"""The suffix of a file that is still being written."""


@contextmanager
def atomic_write(path: Path, partial: Path) -> Iterator[IO[bytes]]:
    """Opens `partial` for writing, and renames it to `path` if the block succeeds."""
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())  # otherwise a power cut could leave an empty file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_output(path: Path, text: str) -> None:
    """Writes a file that the user named, as UTF-8. If that fails, an earlier file stays whole.

    It keeps a symlink and the file's permissions, and also writes to pipes and /dev/stdout.
    """
    try:
        if path.exists() and os.path.samestat(path.stat(), os.fstat(1)):
            sys.stdout.write(text)  # /dev/stdout, even when it is redirected to a file
            sys.stdout.flush()
        elif path.exists() and not path.is_file():
            path.write_text(text, "utf-8")  # a pipe or a device
        else:
            target = Path(os.path.realpath(path))
            partial = target.with_name(f".rlcap-{os.urandom(8).hex()}{PARTIAL}")
            with atomic_write(target, partial) as file:
                if target.exists():
                    shutil.copymode(target, partial)
                file.write(text.encode())
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror}. Any earlier file is unchanged. "
            "Check the folder and its free space."
        ) from error
