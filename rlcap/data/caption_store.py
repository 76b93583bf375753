"""What `caption --out` keeps between calls: an SQLite database beside the output file."""

import hashlib
import json
import os
import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from rlcap.data.embedded import Address, file_on_disk
from rlcap.runtime.errors import UserError
from rlcap.storage.files import PARTIAL, atomic_write

Outcome = list[tuple[str, float]] | str
"""A photo's captions with their confidences, or the reason why it has none."""

_VERSION = 1
_PAGE = 1000  # photos read from the database at once
# `key` is a photo's absolute path, and `path` is as the user gave it. Both may be any bytes.
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS outcomes (key BLOB PRIMARY KEY, stamp, digest, settings, outcome);
CREATE TABLE IF NOT EXISTS written (digest PRIMARY KEY);
CREATE TEMP TABLE listed (position INTEGER PRIMARY KEY, key BLOB UNIQUE, path, stamp, is_done);
PRAGMA user_version = {_VERSION};
"""


class ListedPhoto(NamedTuple):
    position: int
    path: Path

    def __fspath__(self) -> str:
        return str(self.path)


class CaptionStore:
    """The outcome of every photo so far, and this call's list of photos. Both stay on disk.

    `settings` identifies the model and the decoding. Outcomes of other settings do not count.
    """

    def __init__(self, database: sqlite3.Connection, file: Path, settings: str) -> None:
        self._database, self._file, self._settings = database, file, settings

    def list_photos(self, paths: Iterable[Path]) -> tuple[int, int]:
        """Returns how many photos there are, and how many of them are new or have changed."""
        with self._database as database:
            for path in paths:
                key, stamp = os.fsencode(path.absolute()), _stamp(path)
                row = key, os.fsencode(path), stamp, self._is_done(key, path, stamp)
                database.execute("INSERT OR IGNORE INTO listed VALUES (NULL, ?, ?, ?, ?)", row)
        total, done = database.execute("SELECT count(*), total(is_done) FROM listed").fetchone()
        return total, total - int(done)

    def _is_done(self, key: bytes, path: Path, stamp: str) -> bool:
        """A file is read only if its size or times have changed."""
        query = "SELECT stamp, digest FROM outcomes WHERE key = ? AND settings = ?"
        if not (known := self._database.execute(query, (key, self._settings)).fetchone()):
            return False
        if stamp != known[0]:
            if photo_digest(path) != known[1]:
                return False
            self._database.execute("UPDATE outcomes SET stamp = ? WHERE key = ?", (stamp, key))
        return True

    def pending(self) -> Iterator[ListedPhoto]:
        """The new and changed photos in order. Positions count all listed photos, from 0."""
        query = "SELECT position, path FROM listed WHERE position > ? AND NOT is_done LIMIT ?"
        last = 0
        while page := self._database.execute(query, (last, _PAGE)).fetchall():
            yield from (ListedPhoto(n - 1, Path(os.fsdecode(path))) for n, path in page)
            last = page[-1][0]

    def add(self, outcomes: Iterable[tuple[ListedPhoto, str, Outcome]]) -> None:
        """Saves all of these photos, each with its digest and outcome, or none of them."""
        with self._database as database:
            for photo, digest, outcome in outcomes:
                position = photo.position + 1
                database.execute(
                    "REPLACE INTO outcomes SELECT key, stamp, ?, ?, ? FROM listed "
                    "WHERE position = ?",
                    (digest, self._settings, json.dumps(outcome), position),
                )
                database.execute("UPDATE listed SET is_done = 1 WHERE position = ?", [position])

    def outcomes(self) -> Iterator[tuple[str, Any]]:
        """The path and outcome of each listed photo that has one, in order."""
        query = "SELECT path, outcome FROM listed JOIN outcomes USING (key) WHERE is_done"
        for path, outcome in self._database.execute(f"{query} ORDER BY position"):
            yield os.fsdecode(path), json.loads(outcome)

    def write_file(self, pieces: Iterable[str]) -> None:
        """Replaces the output file in one step."""
        digest = hashlib.sha256()
        partial = self._file.with_name(f".{self._file.name}.rlcap{PARTIAL}")
        with atomic_write(self._file, partial) as file:
            if self._file.exists():
                shutil.copymode(self._file, partial)
            for piece in map(str.encode, pieces):
                file.write(piece)
                digest.update(piece)
            with self._database as database:  # first, so that no kill leaves an unknown file
                database.execute("REPLACE INTO written VALUES (?)", [digest.hexdigest()])
            self.check_file()

    def check_file(self) -> None:
        """Refuses an output file that has anything but what an earlier call wrote."""
        query = "SELECT 1 FROM written WHERE digest = ?"
        if _has_content(self._file) and not (
            self._database.execute(query, [photo_digest(self._file)]).fetchone()
        ):
            raise UserError(
                f"{self._file} has been edited or replaced, and writing it would lose that. Rename "
                "it and repeat the command. The photos that are done are not captioned again."
            )


@contextmanager
def open_store(file: Path, settings: str) -> Iterator[CaptionStore]:
    """The store of an output file. It is locked until the block ends, or the process is killed."""
    file = file.resolve()  # which keeps a symlink, and gives every name of a file the same lock
    state = file.with_name(f".{file.name}.rlcap")
    if _has_content(file) and not (state.exists() and file.is_file()):
        raise UserError(
            f"{file} exists, and there is no {state.name} beside it to show that rlcap wrote it. "
            "Choose another name for --out, or move that file away."
        )
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(state, timeout=0)) as database:
            database.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT;")
            if database.execute("PRAGMA user_version").fetchone()[0] > _VERSION:
                raise UserError(f"{state} was written by a newer rlcap. Upgrade rlcap.")
            database.executescript(_SCHEMA)
            store = CaptionStore(database, file, settings)
            store.check_file()
            yield store
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise UserError(
                f"Another process is writing {file}. Wait for it, or choose another file."
            ) from None
        raise UserError(
            f"Cannot keep the progress in {state} ({error}). Check the folder's permissions and "
            "free space. If that file is damaged, delete it."
        ) from error


def photo_digest(path: Path) -> str:
    """The SHA-256 of a photo's own bytes, or "" if it cannot be read."""
    try:
        if address := Address.parse(path):
            return hashlib.sha256(address.read()).hexdigest()
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""


def _stamp(path: Path) -> str:
    """With the time of the last change of status, which no copying tool can set back."""
    try:
        status = file_on_disk(path).stat()
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _has_content(file: Path) -> bool:
    return file.exists() and not (file.is_file() and file.stat().st_size == 0)
