"""Lists the photos that `rlcap caption` was given, and the pictures that it cannot read."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from pathlib import Path

from rlcap.data.photos import is_photo_name
from rlcap.data.sources.parquet import parquet_photos
from rlcap.data.sources.webdataset import tar_photos
from rlcap.data.walking import files_below
from rlcap.runtime.console import printable, say
from rlcap.runtime.errors import UserError
from rlcap.storage.folder import PathLike

_CAMERA_RAW = (
    "3fr arw cr2 cr3 crw dcr dng erf iiq kdc mef mos mrw nef nrw orf pef raf raw rw2 rwl sr2 srf "
    "srw x3f"
)
_VECTOR = "ai cdr emf eps pdf ps svg svgz wmf"
_OTHER_RASTER = (
    "apng avifs bpg cur dcm dds dib exr fit fits hdr heics hif icns ico j2c j2k jif jpc jpf jpx "
    "jxl jxr kra ora pam pcx pfm pict psb psd qoi sgi tga wbmp wdp xbm xcf xpm"
)
_UNSUPPORTED = {f".{name}" for name in f"{_CAMERA_RAW} {_VECTOR} {_OTHER_RASTER}".split()}
_MAX_NAMED = 1000


def list_photos(paths: PathLike | Iterable[PathLike]) -> Iterator[Path]:
    """The photos in these files and folders, one by one.

    At its end it reports the folders' pictures in unsupported formats, and refuses an empty list.
    """
    given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    photos, unsupported, names = 0, 0, ""
    for file, is_photo in chain.from_iterable(_pictures(Path(path)) for path in given):
        if is_photo:
            photos += 1
            yield file
        elif (unsupported := unsupported + 1) <= _MAX_NAMED:
            names += f"\n  {printable(str(file))}"
    if unsupported:
        names += "\n  and more" if unsupported > _MAX_NAMED else ""
        say(f"Pictures in formats that rlcap does not read, skipped ({unsupported:,}):{names}")
    if not photos:
        advice = "Save the pictures as JPEG or PNG" if unsupported else "Check the path"
        raise UserError(f"There are no photos in {', '.join(map(str, given))}. {advice}.")


def _pictures(path: Path) -> Iterator[tuple[Path, bool]]:
    """Each picture, and whether rlcap reads its format."""
    if path.is_dir():
        for file in files_below(path):
            if (is_photo := is_photo_name(file.name)) or file.suffix.lower() in _UNSUPPORTED:
                yield file, is_photo
    elif path.suffix.lower() == ".tar":
        yield from zip(tar_photos(path), repeat(True))
    elif path.suffix.lower() == ".parquet":
        yield from zip(parquet_photos(path), repeat(True))
    else:
        yield path, True
