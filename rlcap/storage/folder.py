"""Folders on a pyarrow filesystem, whose files appear whole or not at all."""

import fnmatch
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

import platformdirs
import pyarrow as pa
from filelock import FileLock, Timeout
from pyarrow import fs

from rlcap.runtime.errors import UserError
from rlcap.storage.formats import Format
from rlcap.storage.leases import Lease

PathLike = str | os.PathLike[str]

_LOCK = ".lock"
_PARTIAL = ".partial"
_CHUNK = 2**26


def below(address: str, name: str) -> str:
    """The address of something in a folder. A URL's options stay at its end."""
    if "://" not in address:
        return str(Path(address, name))
    place, mark, options = address.partition("?")
    return f"{place.rstrip('/')}/{name}{mark}{options}"


@dataclass(frozen=True)
class Folder:
    filesystem: fs.FileSystem
    path: str
    address: str
    """What `at` takes to give this folder on any node."""

    @classmethod
    def at(cls, address: PathLike) -> "Folder":
        """A path, or a URL that pyarrow knows, such as s3://bucket/name."""
        if "://" not in (url := str(address)):
            path = str(Path(address).expanduser().resolve())
            return cls(fs.LocalFileSystem(), path, path)
        if re.search(r"://[^/@]*:.*@|[?&]sig=", url):
            raise UserError(
                "An address with a secret in it would be saved with the run. Give credentials in "
                "the environment instead."
            )
        place, mark, options = url.partition("?")
        try:  # a name is taken as typed, as AWS's own tools take it
            filesystem, path = fs.FileSystem.from_uri(quote(place, ":/@+") + mark + options)
        except (pa.ArrowException, OSError, ImportError) as error:
            raise UserError(f"{url} cannot be used as storage: {error}") from None
        folder = cls(filesystem, path.rstrip("/"), url)
        return cls.at(path) if folder.is_local else folder

    def __str__(self) -> str:
        return self.address

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.filesystem, f"{self.path}/{name}", below(self.address, name))

    @property
    def is_local(self) -> bool:
        return self.filesystem.type_name == "local"

    def workspace(self) -> "Folder":
        """This folder if it is local, and otherwise its own place in this node's cache."""
        if self.is_local:
            return self
        name = hashlib.sha256(self.address.rstrip("/").encode()).hexdigest()[:16]
        local = Folder.at(platformdirs.user_cache_path("rlcap") / "remote" / name)
        local._make()
        return local

    def has(self, name: str) -> bool:
        return self._info(name).type != fs.FileType.NotFound

    def names(self) -> set[str]:
        inside = fs.FileSelector(self.path, allow_not_found=True)
        return {info.base_name for info in self.filesystem.get_file_info(inside)}

    def map(self, name: str) -> pa.NativeFile:
        """A file as a memory map. A node fetches a remote one once, for all of its processes."""
        if self.is_local:
            return pa.memory_map(f"{self.path}/{name}")
        with (local := self.workspace()).lock():
            # A copy counts only if the file is still the same after it.
            while not local.has(copy := f"{name}@{self._stamp(name)}"):
                for stale in fnmatch.filter(local.names(), f"{name}@*"):
                    local.remove(stale)
                with self._open(name) as source, local.create(copy) as target:
                    shutil.copyfileobj(source, target, _CHUNK)
            return local.map(copy)

    def read(self, name: str) -> bytes:
        while True:
            with self._open(name) as file:
                content = file.read()
            # On S3, a file that is replaced after it was opened is cut to its old length.
            if self.is_local or self._info(name).size == len(content):
                return content

    def _open(self, name: str) -> pa.NativeFile:
        return self.filesystem.open_input_file(f"{self.path}/{name}")

    def _info(self, name: str) -> fs.FileInfo:
        return self.filesystem.get_file_info(f"{self.path}/{name}")

    def _stamp(self, name: str) -> str:
        info = self._info(name)
        return f"{info.size}-{info.mtime_ns}"

    def read_json(self, name: str) -> Any:
        try:
            return json.loads(self.read(name))
        except ValueError as error:
            raise UserError(f"{self / name} is damaged ({error}). Restore it.") from error

    @contextmanager
    def create(self, name: str) -> Iterator[IO[bytes]]:
        """Opens a file for writing. It takes its name only once the block has succeeded."""
        try:
            with (self._create_local if self.is_local else self._create_remote)(name) as file:
                yield file
        except OSError as error:
            raise UserError(
                f"{self / name} could not be written: {error.strerror or error}. What was saved "
                "before it is whole. Repeat the command once there is room and access."
            ) from error

    @contextmanager
    def _create_local(self, name: str) -> Iterator[IO[bytes]]:
        partial = Path(self.path, name + _PARTIAL)
        partial.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())  # or a power cut could leave the name without the content
            partial.replace(Path(self.path, name))
        finally:
            partial.unlink(missing_ok=True)

    @contextmanager
    def _create_remote(self, name: str) -> Iterator[IO[bytes]]:
        """pyarrow commits a stream that is closed half way, so the file is finished here first."""
        first = name if self._is_object_store else name + _PARTIAL
        with tempfile.NamedTemporaryFile(prefix="rlcap-") as file:
            yield file
            file.flush()
            self._make()
            fs.copy_files(file.name, f"{self.path}/{first}", None, self.filesystem)
        if first != name:
            self.rename(first, name)

    def rename(self, old: str, new: str) -> None:
        self.filesystem.move(f"{self.path}/{old}", f"{self.path}/{new}")

    def remove(self, name: str) -> None:
        """Deletes a file or a folder, if it is there."""
        if (info := self._info(name)).type != fs.FileType.NotFound:
            (self.filesystem.delete_file if info.is_file else self.filesystem.delete_dir)(info.path)

    def write(self, name: str, content: bytes) -> None:
        with self.create(name) as file:
            file.write(content)

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, json.dumps(value, indent=1, ensure_ascii=False).encode())

    def write_manifest(self, kind: Format, fields: Mapping[str, Any]) -> None:
        self.write_json(kind.manifest, {"format_version": kind.version, **fields})

    def read_manifest(self, kind: Format) -> dict[str, Any]:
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
        return kind.upgrade(manifest)

    @contextmanager
    def lock(self, name: str = _LOCK, wait: bool = True) -> Iterator[None]:
        """Keeps other processes out, on any node. A killed process holds no lock."""
        if self.is_local:
            lock: FileLock | Lease = FileLock(f"{self.path}/{name}", thread_local=False)
        else:
            (self / name)._make()
            lock = Lease(self.filesystem, f"{self.path}/{name}")
        try:
            lock.acquire(blocking=wait)
        except Timeout:
            raise UserError(
                f"Another process is writing to {self}. Wait for it, or choose another folder."
            ) from None
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def claim(self, kind: Format, wait: bool = False) -> Iterator[dict[str, Any]]:
        """Holds the folder for writing and yields its manifest.

        Refuses a folder that holds anything but this kind, and one that another process holds.
        """
        self._make()
        if kind.manifest in (names := self.names()):
            self.read_manifest(kind)
        elif names - {_LOCK, kind.manifest + _PARTIAL}:
            raise UserError(
                f"{self} holds other files and is not an rlcap {kind.name}. "
                "Choose a new or empty folder."
            )
        with self.lock(wait=wait):
            if not self.has(kind.manifest):
                self.write_manifest(kind, {})
            yield self.read_manifest(kind)

    def share(self, kind: Format) -> None:
        """Makes this a folder of a kind that many processes write to, or checks that it is one."""
        with self.claim(kind, wait=True):
            pass

    @property
    def _is_object_store(self) -> bool:
        """There an upload appears whole, and a folder is only the start of its files' names."""
        return self.filesystem.type_name in ("s3", "gcs")

    def _make(self) -> None:
        if not self._is_object_store:
            self.filesystem.create_dir(self.path)
