"""Folders on a pyarrow filesystem, whose files appear whole or not at all."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
from filelock import FileLock, Timeout
from pyarrow import fs

from rlcap.errors import UserError

PathLike = str | os.PathLike[str]

_LOCK = ".lock"
_PARTIAL = ".partial"


@dataclass(frozen=True)
class Kind:
    """A kind of folder that rlcap makes. `<name>.json` marks it and holds its format version."""

    name: str
    version: int

    @property
    def manifest(self) -> str:
        return f"{self.name}.json"


@dataclass(frozen=True)
class Folder:
    filesystem: fs.FileSystem
    path: str

    @classmethod
    def at(cls, address: PathLike) -> "Folder":
        if "://" in str(address):
            raise UserError(f"{address} is a URL. Give a path on a local or mounted disk.")
        return cls(fs.LocalFileSystem(use_mmap=True), str(Path(address).expanduser().resolve()))

    def __str__(self) -> str:
        return self.path

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.filesystem, f"{self.path}/{name}")

    def has(self, name: str) -> bool:
        return self.filesystem.get_file_info(f"{self.path}/{name}").type != fs.FileType.NotFound

    def names(self) -> set[str]:
        inside = fs.FileSelector(self.path, allow_not_found=True)
        return {info.base_name for info in self.filesystem.get_file_info(inside)}

    def open(self, name: str) -> pa.NativeFile:
        """Opens a file for reading. A local one is memory-mapped."""
        return self.filesystem.open_input_file(f"{self.path}/{name}")

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

    def read_json(self, name: str) -> Any:
        try:
            return json.loads(self.read(name))
        except ValueError as error:
            raise UserError(f"{self}/{name} is damaged ({error}). Restore it.") from error

    @contextmanager
    def create(self, name: str) -> Iterator[pa.NativeFile]:
        """Opens a file for writing. It takes its name only once the block has succeeded."""
        path = f"{self.path}/{name}"
        self.filesystem.create_dir(self.path)
        with self.filesystem.open_output_stream(path + _PARTIAL, compression=None) as file:
            yield file
        self.filesystem.move(path + _PARTIAL, path)

    def write(self, name: str, content: bytes) -> None:
        with self.create(name) as file:
            file.write(content)

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, json.dumps(value, indent=1, ensure_ascii=False).encode())

    def write_manifest(self, kind: Kind, fields: Mapping[str, Any]) -> None:
        self.write_json(kind.manifest, {"format_version": kind.version, **fields})

    def read_manifest(self, kind: Kind) -> dict[str, Any]:
        manifest = self.read_json(kind.manifest) if self.has(kind.manifest) else None
        if not isinstance(manifest, dict) or not isinstance(manifest.get("format_version"), int):
            raise UserError(
                f"{self} is not an rlcap {kind.name}: it has no {kind.manifest} that rlcap wrote. "
                "Check the path."
            )
        if manifest["format_version"] > kind.version:
            raise UserError(
                f"{self} is a {kind.name} of format version {manifest['format_version']}, and this "
                f"rlcap reads up to version {kind.version}. Upgrade rlcap."
            )
        return manifest

    @contextmanager
    def claim(self, kind: Kind) -> Iterator[dict[str, Any]]:
        """Holds the folder for writing and yields its manifest.

        Refuses a folder that holds anything but this kind, and one that another process holds.
        The operating system drops the lock of a killed process.
        """
        self._check_is(kind)
        try:
            lock = FileLock(f"{self.path}/{_LOCK}").acquire(blocking=False)
        except Timeout:
            raise UserError(
                f"Another process is writing to {self}. Wait for it, or choose another folder."
            ) from None
        with lock:
            if not self.has(kind.manifest):
                self.write_manifest(kind, {})
            yield self.read_manifest(kind)

    def share(self, kind: Kind) -> None:
        """Makes this a folder of a kind that many processes write to, or checks that it is one."""
        self._check_is(kind)
        with FileLock(f"{self.path}/{_LOCK}"):
            if not self.has(kind.manifest):
                self.write_manifest(kind, {})

    def _check_is(self, kind: Kind) -> None:
        self.filesystem.create_dir(self.path)
        if kind.manifest in (names := self.names()):
            self.read_manifest(kind)
        elif names - {_LOCK, kind.manifest + _PARTIAL}:
            raise UserError(
                f"{self} holds other files and is not an rlcap {kind.name}. "
                "Choose a new or empty folder."
            )
