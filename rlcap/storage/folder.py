"""Folders on a pyarrow filesystem, with atomic writes and locks."""

import fnmatch
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

import platformdirs
import pyarrow as pa
from filelock import FileLock, Timeout
from pyarrow import fs

from rlcap.runtime.errors import UserError
from rlcap.storage.files import PARTIAL, atomic_write
from rlcap.storage.formats import Format
from rlcap.storage.leases import Lease, any_lost, check_leases, leases_over
from rlcap.storage.uploads import atomic_upload, make_folder
from rlcap.storage.validation import check_schema, parse_json, parse_manifest

PathLike = str | os.PathLike[str]

_LOCK = ".lock"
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
    """The path or URL that opens this folder on any node."""
    inherited_leases: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """The leases that the process which sent this object held on the folder."""

    @classmethod
    def at(cls, address: PathLike) -> Folder:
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
        try:  # the name is literal and not percent-encoded, as in AWS's own tools
            filesystem, path = fs.FileSystem.from_uri(quote(place, ":/@+") + mark + options)
        except (pa.ArrowException, OSError, ImportError) as error:
            raise UserError(f"{url} cannot be used as storage: {error}") from None
        folder = cls(filesystem, path.rstrip("/"), url)
        return cls.at(path) if folder.is_local else folder

    def __str__(self) -> str:
        return self.address

    def __truediv__(self, name: str) -> Folder:
        address = below(self.address, name)
        return Folder(self.filesystem, f"{self.path}/{name}", address, self.inherited_leases)

    def __reduce__(self) -> tuple[Any, ...]:
        """A trial that is sent a folder may write to it only while the sender's leases hold."""
        return Folder, (self.filesystem, self.path, self.address, self._leases())

    @property
    def is_local(self) -> bool:
        return self.filesystem.type_name == "local"

    @property
    def _is_gcs(self) -> bool:
        return self.filesystem.type_name == "gcs"

    def workspace(self) -> Folder:
        """This folder if it is local, and otherwise a folder for it in this node's cache."""
        if self.is_local:
            return self
        name = hashlib.sha256(self.address.rstrip("/").encode()).hexdigest()[:16]
        local = Folder.at(platformdirs.user_cache_path("rlcap") / "remote" / name)
        local._make()
        return local

    def has(self, name: str) -> bool:
        return self._info(name).type != fs.FileType.NotFound

    def names(self) -> set[str]:
        # GCS lists a subfolder only if it has a marker object, so its files must reveal it.
        inside = fs.FileSelector(self.path, allow_not_found=True, recursive=self._is_gcs)
        infos = self.filesystem.get_file_info(inside)
        if self._is_gcs:
            return {info.path.removeprefix(f"{self.path}/").partition("/")[0] for info in infos}
        return {info.base_name for info in infos}

    def map(self, name: str) -> pa.NativeFile:
        """A file as a memory map. A node fetches a remote one once, for all of its processes."""
        if self.is_local:
            return pa.memory_map(f"{self.path}/{name}")
        with (local := self.workspace()).lock():
            # Fetch it again if it changed during the download.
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
        if self._is_gcs:  # where a seekable file fails if it is replaced before its first read
            return self.filesystem.open_input_stream(f"{self.path}/{name}", compression=None)
        return self.filesystem.open_input_file(f"{self.path}/{name}")

    def _info(self, name: str) -> fs.FileInfo:
        return self.filesystem.get_file_info(f"{self.path}/{name}")

    def _stamp(self, name: str) -> str:
        info = self._info(name)
        return f"{info.size}-{info.mtime_ns}"

    def read_json(self, name: str) -> Any:
        """The file's content. A file that has a schema is checked against it."""
        value = parse_json(self.read(name), str(self / name))
        check_schema(value, name, str(self / name))
        return value

    def read_manifest(self, kind: Format) -> dict[str, Any]:
        """The manifest, upgraded to the current format version and checked."""
        if not self.has(kind.manifest):
            raise UserError(
                f"{self} is not an rlcap {kind.name}: it has no {kind.manifest} that rlcap wrote. "
                "Check the path."
            )
        content, file = self.read(kind.manifest), str(self / kind.manifest)
        return parse_manifest(content, kind, file, lambda name: self._info(name).size or 0)

    @contextmanager
    def create(self, name: str) -> Iterator[IO[bytes]]:
        """Opens a file for writing. It appears under its name only if the block succeeds."""
        path = f"{self.path}/{name}"
        try:
            if self.is_local:
                Path(path).parent.mkdir(parents=True, exist_ok=True)
                writer = atomic_write(Path(path), Path(path + PARTIAL))
            else:
                writer = atomic_upload(self.filesystem, path, self._leases())
            with writer as file:
                yield file
        except OSError as error:
            raise UserError(
                f"{self / name} could not be written: {error.strerror or error}. Files saved "
                "earlier are intact. Check the free space and permissions, and repeat the command."
            ) from error

    def rename(self, old: str, new: str) -> None:
        self.check_lock()
        self.filesystem.move(f"{self.path}/{old}", f"{self.path}/{new}")

    def remove(self, name: str) -> None:
        """Deletes a file or a folder, if it exists."""
        if (info := self._info(name)).type != fs.FileType.NotFound:
            self.check_lock()
            delete = self.filesystem.delete_file if info.is_file else self.filesystem.delete_dir
            with suppress(FileNotFoundError):  # GCS empties a folder, and then misses its marker
                delete(info.path)

    def write(self, name: str, content: bytes) -> None:
        with self.create(name) as file:
            file.write(content)

    def write_json(self, name: str, value: Any) -> None:
        # An undecodable byte of a file name is a surrogate, which is written as JSON's escape.
        text = json.dumps(value, indent=1, ensure_ascii=False)
        self.write(name, text.encode(errors="backslashreplace"))

    def write_manifest(self, kind: Format, fields: Mapping[str, Any]) -> None:
        self.write_json(kind.manifest, {"format_version": kind.version, **fields})

    @contextmanager
    def lock(self, name: str = _LOCK, wait: bool = True) -> Iterator[None]:
        """Excludes other processes, on any node. A killed process's lock is freed."""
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
        """Locks the folder for writing and yields its manifest.

        Refuses a folder that has other content, and one that another process has locked.
        """
        self._make()
        if kind.manifest in (names := self.names()):
            self.read_manifest(kind)
        elif names - {_LOCK, kind.manifest + PARTIAL}:
            raise UserError(
                f"{self} holds other files and is not an rlcap {kind.name}. "
                "Choose a new or empty folder."
            )
        with self.lock(wait=wait):
            if not self.has(kind.manifest):
                self.write_manifest(kind, {})
            yield self.read_manifest(kind)

    def share(self, kind: Format) -> None:
        """Creates or checks a folder that many processes write to, and leaves it unlocked."""
        with self.claim(kind, wait=True):
            pass

    def check_lock(self) -> None:
        """Raises a `UserError` if a lease on this folder, or on one above it, has expired."""
        check_leases(self.filesystem, self._leases())

    @property
    def lost_lock(self) -> bool:
        """Whether this process has seen such a lease expire. It sends no request."""
        return any_lost(self._leases())

    def _leases(self) -> tuple[str, ...]:
        held = leases_over(self.filesystem, self.path)
        return tuple(dict.fromkeys([*self.inherited_leases, *held]))

    def _make(self) -> None:
        make_folder(self.filesystem, self.path)
