"""The datasets that `prepare` fetches by name."""

import hashlib
import urllib.request
import zipfile
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from rlcap.runtime.console import progress_bar, say
from rlcap.runtime.errors import UserError


@dataclass(frozen=True)
class Archive:
    url: str
    size: int
    algorithm: str
    checksum: str

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


_TIMEOUT_SECONDS = 30
_CHUNK_BYTES = 2**16

_FLICKR8K = "https://github.com/jbrownlee/Datasets/releases/download/Flickr8k"
_COCO = "http://images.cocodataset.org"

# COCO's checksums are those that TensorFlow Datasets lists. Flickr8k's are published as MD5 only.
ARCHIVES = {
    "flickr8k": [
        Archive(
            f"{_FLICKR8K}/Flickr8k_text.zip", 2_340_801, "md5", "bf6c1abcb8e4a833b7f922104de18627"
        ),
        Archive(
            f"{_FLICKR8K}/Flickr8k_Dataset.zip",
            1_115_419_746,
            "md5",
            "f18a1e2920de5bd84dae7cf08ec78978",
        ),
    ],
    "coco": [
        Archive(
            f"{_COCO}/annotations/annotations_trainval2017.zip",
            252_907_541,
            "sha256",
            "113a836d90195ee1f884e704da6304dfaaecff1f023f49b6ca93c4aaae470268",
        ),
        Archive(
            f"{_COCO}/zips/val2017.zip",
            815_585_330,
            "sha256",
            "4f7e2ccb2866ec5041993c9cf2a952bbed69647b115d0f74da7ce8f4bef82f05",
        ),
        Archive(
            f"{_COCO}/zips/train2017.zip",
            19_336_861_798,
            "sha256",
            "69a8bb58ea5f8f99d24875f21416de2e9ded3178e903f1f7603e283b9e06d929",
        ),
    ],
}


def download(name: str) -> Path:
    """The dataset's folder in the user's cache, after downloading any missing archives."""
    folder = user_cache_path("rlcap") / "downloads" / name
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        for archive in ARCHIVES[name]:
            file, done = folder / archive.name, folder / f".{archive.name}.unpacked"
            if not done.exists():
                _fetch(archive, file)
                _verify(archive, file)
                _unpack(file)
                done.touch()
                file.unlink()
    return folder


def _fetch(archive: Archive, file: Path) -> None:
    """Resumes a partial file, and reconnects for as long as each attempt makes progress."""
    say(f"Downloading {archive.url} ({archive.size / 1e6:,.0f} MB) to {file.parent}")
    file.touch()
    while (start := file.stat().st_size) < archive.size:
        reason: object = "the server sent only part of it"
        try:
            _download_from(start, archive, file)
        except (OSError, HTTPException) as error:
            reason = error
        if file.stat().st_size <= start:
            raise UserError(
                f"Could not download {archive.url} ({reason}). Run the command again to resume, "
                f"or fetch the file yourself and save it as {file}."
            )


def _download_from(start: int, archive: Archive, file: Path) -> None:
    request = urllib.request.Request(archive.url, headers={"Range": f"bytes={start}-"})
    with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
        # A server that ignores the range sends the whole file.
        mode = "ab" if response.status == HTTPStatus.PARTIAL_CONTENT else "wb"
        with file.open(mode) as partial, progress_bar() as bar:
            task = bar.add_task("Downloading (MB)", total=archive.size // 10**6)
            while partial.tell() < archive.size and (chunk := response.read1(_CHUNK_BYTES)):
                partial.write(chunk)
                bar.update(task, completed=partial.tell() // 10**6)


def _verify(archive: Archive, file: Path) -> None:
    with file.open("rb") as content:
        checksum = hashlib.file_digest(content, archive.algorithm).hexdigest()
    if checksum != archive.checksum:
        file.unlink()
        raise UserError(
            f"{archive.url} arrived damaged: its {archive.algorithm} is {checksum}, not "
            f"{archive.checksum}. Run the command again to download a new copy."
        )


def _unpack(file: Path) -> None:
    """`ZipFile.extract` keeps every member inside the folder, and makes no links."""
    with zipfile.ZipFile(file) as archive, progress_bar() as bar:
        for member in bar.track(archive.infolist(), description=f"Unpacking {file.name}"):
            archive.extract(member, file.parent)
