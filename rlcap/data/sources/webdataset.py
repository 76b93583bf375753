"""WebDataset shards: tar files in which each photo has a caption file of the same name."""

import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

from rlcap.data.embedded import tar_address, tar_members
from rlcap.data.photos import is_photo_name
from rlcap.data.records import Record
from rlcap.data.sources.columns import Columns
from rlcap.data.sources.fields import as_object
from rlcap.data.sources.rows import read_rows
from rlcap.data.sources.sidecars import TEXT_SUFFIXES
from rlcap.data.text import check_limit, decode_text, numbered_lines, parse_json
from rlcap.runtime.errors import UserError

_SUFFIXES = (*TEXT_SUFFIXES, ".text", ".json")  # the first that a photo has is read
_MAX_MEMBER_BYTES = 10_000_000
_SAMPLE_MEMBERS = 100_000
_PHOTO_COLUMN = "photo in the shard"


def is_webdataset(file: Path) -> bool:
    """Stops at the first photo that has a caption file."""
    photos, texts = set(), set()
    with _opened(file) as archive:
        for member in islice(archive, _SAMPLE_MEMBERS):
            name = PurePosixPath(member.name)
            if is_photo_name(name.name):
                photos.add(_sample_key(name))
            elif name.suffix.lower() in _SUFFIXES:
                texts.add(_sample_key(name))
            if _sample_key(name) in photos and _sample_key(name) in texts:
                return True
    return False


def read_webdataset(file: Path, columns: Columns) -> Iterator[Record]:
    """A photo with no caption file yields an empty caption, so that it is reported."""
    with _opened(file) as archive:
        members = tar_members(archive)
        pairs = _pair(list(members))
        if not any(pairs.values()):
            raise UserError(
                f"{file} has no photo with a .txt or .json of the same name, as a WebDataset "
                "shard does. Unpack it, and give what it holds."
            )
        objects = []
        for photo, name in pairs.items():
            address, where = tar_address(file, members[photo]), f"{file}, {name or photo}"
            text = _read_member(archive, members[name], where) if name else ""
            if name and name.suffix.lower() == ".json":
                entry = as_object(parse_json(text, Path(where)), where)
                objects.append((where, entry | {_PHOTO_COLUMN: address}))
                continue
            for _, line in numbered_lines(text) or [(1, "")]:
                yield Record(str(address.as_path()), line, where, embedded=True)
    yield from _read_objects(objects, file, columns)


def tar_photos(file: Path) -> list[Path]:
    """The address of each photo in a tar file."""
    with _opened(file) as archive:
        members = tar_members(archive).items()
    return [tar_address(file, each).as_path() for name, each in members if is_photo_name(name.name)]


@contextmanager
def _opened(file: Path) -> Iterator[tarfile.TarFile]:
    try:
        with tarfile.open(file, "r:") as archive:
            yield archive
    except tarfile.TarError as error:
        raise UserError(
            f"{file} cannot be read as an uncompressed tar file ({error}). Copy it again, or "
            "decompress it."
        ) from None


def _sample_key(name: PurePosixPath) -> PurePosixPath:
    """WebDataset groups files by their name up to its first dot."""
    return name.parent / name.name.partition(".")[0]


def _pair(names: list[PurePosixPath]) -> dict[PurePosixPath, PurePosixPath | None]:
    """Each photo's caption file, such as `1.jpg.txt`, `1.txt` or `1.caption.txt`."""
    texts = [name for name in names if name.suffix.lower() in _SUFFIXES]
    texts.sort(key=lambda name: _SUFFIXES.index(name.suffix.lower()), reverse=True)
    by_stem = {name.with_suffix(""): name for name in texts}
    by_stem |= {
        name.with_suffix("").with_suffix(""): name
        for name in texts
        if name.stem.lower().endswith((".caption", ".captions", ".text"))
    }
    return {
        name: by_stem.get(name)
        or by_stem.get(name.with_suffix(""))
        or by_stem.get(_sample_key(name))
        for name in names
        if is_photo_name(name.name)
    }


def _read_member(archive: tarfile.TarFile, member: tarfile.TarInfo, where: str) -> str:
    check_limit(where, member.size, _MAX_MEMBER_BYTES, "bytes")
    content = archive.extractfile(member)
    return decode_text(content.read() if content else b"", where)


def _read_objects(
    objects: list[tuple[str, dict[str, Any]]], file: Path, columns: Columns
) -> Iterator[Record]:
    """The samples' JSON files are read as the rows of one table."""
    if objects:
        header = list(dict.fromkeys(name for _, entry in objects for name in entry))
        layout = Columns(_PHOTO_COLUMN, columns.captions, columns.split).layout(header, str(file))
        rows = ((where, [entry.get(name) for name in header]) for where, entry in objects)
        yield from read_rows(rows, layout, file)
