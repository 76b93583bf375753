"""Lists the photos that `rlcap caption` was given, and the pictures that it cannot read."""

from collections.abc import Iterable
from pathlib import Path

from rlcap.data.photos import is_photo_name
from rlcap.data.sources.parquet import parquet_photos
from rlcap.data.sources.webdataset import tar_photos
from rlcap.data.walking import files_below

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


def list_photos(paths: Iterable[str]) -> tuple[list[Path], list[Path]]:
    """The photos in these files and folders, and the folders' pictures in unsupported formats."""
    photos, unsupported = [], []
    for path in map(Path, paths):
        if path.is_dir():
            for file in files_below(path):
                if is_photo_name(file.name):
                    photos.append(file)
                elif file.suffix.lower() in _UNSUPPORTED:
                    unsupported.append(file)
        elif path.suffix.lower() == ".tar":
            photos += tar_photos(path)
        elif path.suffix.lower() == ".parquet":
            photos += parquet_photos(path)
        else:
            photos.append(path)
    return photos, unsupported
