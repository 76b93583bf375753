"""Photos stored inside a tar or Parquet file, and the addresses that stand for their paths.

An address is `FILE::NAME#POSITION`. In a tar file these are the member's name and the offset of
its header, as in `shard.tar::0001.jpg#1536`. In a Parquet file they are the column and the row,
counted from 0, as in `train.parquet::image#17`, or `images[1]#17` if the cell is a list.
"""

import errno
import os
import re
import tarfile
import threading
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from rlcap.runtime.errors import UserError

PARQUET_BATCH_ROWS = 16

_ADDRESS = re.compile(r"(.+?\.(?:tar|parquet))::(.+)#([0-9]{1,18})", re.IGNORECASE | re.DOTALL)
_LIST_ITEM = re.compile(r"(.+)\[([0-9]+)\]")
_CACHED_BATCHES = 4  # threads ask for rows slightly out of order
_parquet_lock = threading.Lock()


class Address(NamedTuple):
    file: Path
    name: str
    position: int

    @classmethod
    def parse(cls, path: str | os.PathLike[str]) -> Address | None:
        """None for the path of an ordinary file."""
        match = _ADDRESS.fullmatch(os.fspath(path))
        if not match or os.path.isfile(path):  # noqa: PTH113 (`is_file` raises on a long name)
            return None
        return cls(Path(match[1]), match[2], int(match[3]))

    def as_path(self) -> Path:
        return Path(f"{self.file}::{self.name}#{self.position}")

    def read(self) -> bytes:
        """The photo's own bytes. Raises OSError if they are no longer at this address."""
        is_tar = self.file.suffix.lower() == ".tar"
        try:
            content = _read_tar_member(self) if is_tar else _read_parquet_cell(self)
        except MemoryError:  # Arrow's is an ArrowException too
            raise
        except tarfile.TarError, pa.ArrowException, LookupError:
            content = None
        if not isinstance(content, bytes):
            raise OSError(errno.EIO, "The file that held it has changed or is damaged")
        return content


def file_on_disk(photo: Path) -> Path:
    """The photo's own file, or the file that it is stored in."""
    return address.file if (address := Address.parse(photo)) else photo


def read_photo_bytes(photo: Path) -> bytes:
    return address.read() if (address := Address.parse(photo)) else photo.read_bytes()


def tar_members(archive: tarfile.TarFile) -> dict[PurePosixPath, tarfile.TarInfo]:
    """The files that are not hidden, by name. A hard link gives the member that has its content."""
    members: dict[PurePosixPath, tarfile.TarInfo] = {}
    for member in archive:
        name = PurePosixPath(member.name)
        if member.islnk():
            member = members.get(PurePosixPath(member.linkname), member)
        hidden = any(part.startswith(".") or part == "__MACOSX" for part in name.parts)
        if member.isfile() and not member.issparse() and not hidden:
            if name in members:
                raise UserError(f"{archive.name!s} holds {name} twice. Give each its own name.")
            members[name] = member
    # tarfile takes a damaged header for the end of the archive, which would lose the other files.
    assert archive.fileobj
    archive.fileobj.seek(archive.offset)
    if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError("it is damaged or cut short")
    return members


def tar_address(file: Path, member: tarfile.TarInfo) -> Address:
    return Address(file, str(PurePosixPath(member.name)), member.offset)


def open_parquet(file: Path) -> pq.ParquetFile:
    """Reads page by page. By default Arrow loads a whole row group, which can be the whole file."""
    return pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)


def holds_bytes(kind: pa.DataType) -> bool:
    """Whether a column holds files: as bytes, as Hugging Face's Image feature, or lists of them."""
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return holds_bytes(kind.value_type)
    if pa.types.is_struct(kind):
        return any(field.name == "bytes" and holds_bytes(field.type) for field in kind)
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def with_addresses(cell: Any, address: Address) -> Any:
    """A Parquet cell with each photo's bytes replaced by its address."""
    if isinstance(cell, list):
        return [
            with_addresses(item, address._replace(name=f"{address.name}[{index}]"))
            for index, item in enumerate(cell)
        ]
    return address if isinstance(_cell_bytes(cell), bytes) else cell


def _cell_bytes(cell: Any) -> Any:
    return cell.get("bytes") if isinstance(cell, dict) else cell


def _read_tar_member(address: Address) -> bytes | None:
    with address.file.open("rb") as file:
        file.seek(address.position)
        with tarfile.open(fileobj=file, mode="r:") as archive:
            member = archive.next()
            if not member or not member.isfile() or tar_address(address.file, member) != address:
                return None
            content = archive.extractfile(member)
            return content.read() if content else None


def _read_parquet_cell(address: Address) -> Any:
    item = _LIST_ITEM.fullmatch(address.name)
    status = address.file.stat()
    with _parquet_lock:
        column = item[1] if item else address.name
        reader = _column_reader(address.file, column, status.st_size, status.st_mtime_ns)
        cell = reader.cell(address.position)
    return _cell_bytes(cell[int(item[2])] if item and isinstance(cell, list) else cell)


class _ColumnReader:
    """Keeps its place in a column, so reading the rows in order passes over the file once."""

    def __init__(self, file: Path, column: str) -> None:
        self._table, self._column = open_parquet(file), column
        self._recent = deque[tuple[range, pa.Array]](maxlen=_CACHED_BATCHES)
        self._batches: Iterator[pa.RecordBatch] = iter(())
        self._unread = range(0)  # the rows that `_batches` has still to give

    def cell(self, row: int) -> Any:
        for rows, cells in self._recent:
            if row in rows:
                return cells[row - rows.start].as_py()
        if row not in self._unread:
            self._open_row_group(row)
        unread, self._unread = self._unread, range(0)  # after an error, the group is reopened
        for batch in self._batches:
            rows, unread = unread[: len(batch)], unread[len(batch) :]
            self._recent.append((rows, batch[self._column]))
            if row in rows:
                self._unread = unread
                return self.cell(row)
        raise IndexError(row)

    def _open_row_group(self, row: int) -> None:
        rows = range(0)
        for group in range(self._table.num_row_groups):
            rows = range(rows.stop, rows.stop + self._table.metadata.row_group(group).num_rows)
            if row in rows:
                self._unread = rows
                self._batches = self._table.iter_batches(
                    PARQUET_BATCH_ROWS, [group], [self._column], use_threads=False
                )
                return
        raise IndexError(row)


@lru_cache(maxsize=2)
def _column_reader(file: Path, column: str, *version: int) -> _ColumnReader:
    """`version` is part of the cache's key, so a file that has changed is opened again."""
    return _ColumnReader(file, column)
