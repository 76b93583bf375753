"""Loads photos from files, bytes, PIL images and arrays, one at a time or in threaded batches."""

import io
import os
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
from pi_heif import register_heif_opener
from PIL import Image, UnidentifiedImageError

from rlcap.data.bit_depth import is_16_bit_rgb, rescale_16_bit_rgb
from rlcap.data.decoding_memory import PixelBudget, raise_if_out_of_memory, webp_pixels
from rlcap.data.embedded import Address
from rlcap.data.pixels import to_pixels
from rlcap.data.walking import files_below
from rlcap.runtime.errors import UserError

PhotoBytes = bytes | bytearray | memoryview
PhotoLike = str | os.PathLike[str] | PhotoBytes | IO[bytes] | Image.Image | np.ndarray

MAX_PIXELS = 150_000_000
# Pillow knows more formats, but hands some of them to other programs.
FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
    "PNG": (".png",),
    "WEBP": (".webp",),
    "AVIF": (".avif",),
    "HEIF": (".heic", ".heif"),
    "GIF": (".gif",),
    "BMP": (".bmp",),
    "TIFF": (".tif", ".tiff"),
    "JPEG2000": (".jp2",),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
}
SUFFIXES = tuple(suffix for suffixes in FORMATS.values() for suffix in suffixes)

_THREADS = min(16, os.cpu_count() or 1)
_BATCHES_AHEAD = 2
_TOO_LARGE = f"it has over {MAX_PIXELS:,} pixels. Scale it down"

_budget = PixelBudget(MAX_PIXELS)  # shared by all threads

register_heif_opener()
# One allocation for a whole picture goes back to the system when it is freed. With Pillow's usual
# 16 MB blocks, malloc would keep a picture's worth of memory for each thread.
Image.core.set_block_size(2**30)
# MAX_PIXELS replaces this warning, which an ordinary 108-megapixel photo would trigger.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class PhotoError(UserError):
    """A photo that cannot be used. The message names the file and the reason."""

    def __init__(self, photo: object, reason: str) -> None:
        super().__init__(photo, reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.args[0]}: {self.reason}."


def is_photo_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def find_photos(paths: Iterable[str | os.PathLike[str]]) -> Iterator[Path]:
    """Each file as it is given, and the photos anywhere below each folder in sorted order."""
    for path in map(Path, paths):
        if path.is_dir():
            yield from (file for file in files_below(path) if is_photo_name(file.name))
        else:
            yield path


def load_photo(photo: PhotoLike, size: int, square: bool = True, srgb: bool = True) -> np.ndarray:
    """The whole picture, upright, on white and in sRGB, as bytes [size, size, 3].

    Without `square` it keeps its shape, for a caller that resizes it to about `size` itself. It is
    then reduced only if both sides are over four times that. Without `srgb`, an RGB photo's colour
    profile is ignored.

    A path may be the address of a photo inside a tar or Parquet file. An unusable photo raises
    `PhotoError`. Running out of memory raises a plain `UserError`, so the photo is not skipped.
    """
    with _explained(photo):
        if isinstance(photo, np.ndarray | Image.Image):
            image = _from_array(photo) if isinstance(photo, np.ndarray) else photo
            with _budget.reserve(_pixel_count(image)):
                return to_pixels(image, size, square, srgb)
        with _open_binary(photo) as file:
            return _decode(file, size, square, srgb)


def rereadable(photo: PhotoLike) -> PhotoLike:
    """The photo, or a copy of it if it may be a pipe, which can be read only once."""
    if isinstance(photo, np.ndarray | Image.Image):
        return photo
    with _explained(photo), _open_binary(photo) as file:
        if file.seekable() and not hasattr(photo, "read"):
            return photo
        copy = io.BytesIO(file.read())
    copy.name = photo_label(photo)
    return copy


@contextmanager
def _explained(photo: PhotoLike) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise UserError(
            f"Out of memory while decoding {photo_label(photo)}. Free some memory or scale the "
            "photo down, and run the command again."
        ) from None
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file
        raise PhotoError(photo_label(photo), _reason(error)) from error


def load_batches[P: PhotoLike, Loaded](
    photos: Iterable[P], load: Callable[[P], Loaded], batch_size: int
) -> Iterator[list[tuple[P, Loaded | PhotoError]]]:
    """Batches in order. Threads decode the next ones while the caller works on this one."""

    def attempt(photo: P) -> tuple[P, Loaded | PhotoError]:
        try:
            return photo, load(photo)
        except PhotoError as error:
            # A copy, since the traceback would keep the half-decoded picture in memory.
            return photo, PhotoError(*error.args)

    def submit(photo: P) -> Future[tuple[P, Loaded | PhotoError]]:
        # An open file or a lazy PIL image that is given twice must not be read by two threads.
        has_position = isinstance(photo, Image.Image) or hasattr(photo, "read")
        return (serial if has_position else pool).submit(attempt, photo)

    with ThreadPoolExecutor(_THREADS) as pool, ThreadPoolExecutor(1) as serial:
        submitted = map(submit, photos)
        pending = deque(islice(submitted, _BATCHES_AHEAD * batch_size))
        while pending:
            batch = [pending.popleft().result() for _ in range(min(batch_size, len(pending)))]
            pending.extend(islice(submitted, batch_size))
            yield batch


def _open_binary(photo: str | os.PathLike[str] | PhotoBytes | IO[bytes]) -> IO[bytes]:
    """A file that may be closed. The caller's own file is copied, and stays open."""
    if isinstance(photo, PhotoBytes):
        return io.BytesIO(photo)
    if isinstance(photo, str | os.PathLike):
        address = Address.parse(photo)
        return io.BytesIO(address.read()) if address else Path(photo).open("rb")
    if not hasattr(photo, "read"):
        raise UserError("it is not a path, bytes, an open file, a PIL image or an array")
    if isinstance(photo, io.TextIOBase) or getattr(photo, "closed", False):
        raise UserError('the file must be open in binary mode, as with open(path, "rb")')
    if hasattr(photo, "seekable") and photo.seekable():
        photo.seek(0)  # as Pillow does
    return io.BytesIO(photo.read())


def _decode(file: IO[bytes], size: int, square: bool, srgb: bool) -> np.ndarray:
    if not file.seekable():  # a pipe
        file = io.BytesIO(file.read())
    open_image = partial(Image.open, file, formats=list(FORMATS))
    pixels = min(webp_pixels(file.read(30)), MAX_PIXELS)
    try:
        with _budget.reserve(pixels):
            image = open_image()
        pixels = _pixel_count(image)
        # A JPEG decodes faster at a fraction of its size. Twice the target loses no detail.
        image.draft(None, (2 * size, 2 * size))
        if not image.info.get("progressive"):  # which needs memory for its full size anyway
            pixels = _pixel_count(image)
        # Closing frees the decoded picture before the next thread takes over its budget.
        with _budget.reserve(pixels), closing(image):
            if is_16_bit_rgb(image):
                rescale_16_bit_rgb(image, open_image)
            return to_pixels(image, size, square, srgb)
    except (OSError, RuntimeError, SyntaxError, ValueError) as error:
        raise_if_out_of_memory(error, pixels)
        raise


def _pixel_count(image: Image.Image) -> int:
    """Refuses a picture that is empty or too large."""
    if image.width * image.height > MAX_PIXELS:
        raise UserError(_TOO_LARGE)
    if 0 in image.size:
        raise UserError("it has no pixels")
    return image.width * image.height


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.ndim != 2 and (array.ndim != 3 or array.shape[2] not in (3, 4)):
        raise UserError("its shape must be [height, width], or [height, width, 3 or 4]")
    if array.dtype == np.uint8:
        return Image.fromarray(array)
    white = 65535 if array.dtype == np.uint16 else 1 if array.dtype.kind in "fb" else 255
    if not ((array >= 0) & (array <= white)).all():
        raise UserError(f"its values must lie between 0 and {white}. Or convert it to uint8")
    return Image.fromarray(np.rint(array * (255 / white)).astype(np.uint8))


def photo_label(photo: PhotoLike) -> str:
    if isinstance(photo, np.ndarray):
        return f"The {photo.dtype} array of shape {list(photo.shape)}"
    if isinstance(photo, Image.Image):
        return getattr(photo, "filename", "") or f"The {photo.width}x{photo.height} PIL image"
    if isinstance(photo, PhotoBytes):
        return f"The photo of {len(photo):,} bytes"
    if hasattr(photo, "read"):
        return name if isinstance(name := getattr(photo, "name", None), str) else "The open file"
    return str(photo)


def _reason(error: Exception) -> str:
    match error:
        case UserError():
            return str(error)
        case Image.DecompressionBombError():
            return _TOO_LARGE
        case UnidentifiedImageError():
            return "it is not a photo in a format that rlcap reads. Save it as JPEG or PNG"
        case OSError(strerror=str(reason)):
            return reason.lower()
        case _:
            return f"it is damaged ({error})"
