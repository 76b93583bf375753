"""The image loader: whatever a camera or an editor saved, as the pixels that a person sees."""

import io
import os
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError
from pillow_heif import register_heif_opener

from rlcap.data.walking import files_below
from rlcap.runtime.errors import UserError

PhotoLike = str | os.PathLike[str] | Image.Image | np.ndarray | io.BytesIO
P = TypeVar("P", bound=PhotoLike)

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

# By EXIF orientation. Pillow's `exif_transpose` rewrites the other tags, and fails on odd ones.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_THREADS = min(16, os.cpu_count() or 1)
_BATCHES_AHEAD = 2
_MAX_ASPECT_RATIO = 16  # a thinner strip is squeezed, since enlarging it could exhaust memory
_TOO_LARGE = f"it has over {MAX_PIXELS:,} pixels. Scale it down"

register_heif_opener()
# MAX_PIXELS stands in for this warning, which an ordinary 108-megapixel photo sets off.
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


def load_photo(photo: PhotoLike, size: int, square: bool = True) -> np.ndarray:
    """The whole picture, upright, on white and in sRGB, as bytes [size, size, 3].

    Without `square` it keeps its shape, for a caller that resizes it to about `size` itself. It is
    then reduced only if both sides are over four times that.
    """
    try:
        if isinstance(photo, np.ndarray):
            return _pixels(_from_array(photo), size, square)
        if isinstance(photo, Image.Image):
            return _pixels(photo, size, square)
        with Image.open(photo, formats=list(FORMATS)) as image:
            _check_size(image)
            # A JPEG decodes faster at a fraction of its size. Twice the target loses no detail.
            image.draft(None, (2 * size, 2 * size))
            return _pixels(image, size, square)
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file
        raise PhotoError(_name(photo), _reason(error)) from error


def load_batches(
    photos: Iterable[P], load: Callable[[P], np.ndarray], batch_size: int
) -> Iterator[list[tuple[P, np.ndarray | PhotoError]]]:
    """Batches in order. Threads decode the next ones while the caller works on this one."""

    def attempt(photo: P) -> tuple[P, np.ndarray | PhotoError]:
        try:
            return photo, load(photo)
        except PhotoError as error:
            # A copy, since the traceback would keep the half-decoded picture in memory.
            return photo, PhotoError(*error.args)

    def submit(photo: P) -> Future[tuple[P, np.ndarray | PhotoError]]:
        # A lazy PIL image that is given twice would be read by two threads at once.
        return (one_by_one if isinstance(photo, Image.Image) else pool).submit(attempt, photo)

    with ThreadPoolExecutor(_THREADS) as pool, ThreadPoolExecutor(1) as one_by_one:
        submitted = map(submit, photos)
        pending = deque(islice(submitted, _BATCHES_AHEAD * batch_size))
        while pending:
            batch = [pending.popleft().result() for _ in range(min(batch_size, len(pending)))]
            pending.extend(islice(submitted, batch_size))
            yield batch


def _pixels(image: Image.Image, size: int, square: bool) -> np.ndarray:
    _check_size(image)
    profile = image.info.get("icc_profile")
    image.load()  # a TIFF turns itself upright here, and drops its tag
    turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    if image.mode == "F" or image.mode.startswith("I"):
        image = _from_deep_gray(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    image = image.resize(_target(image, size, square), Image.Resampling.BICUBIC)
    if turn is not None:
        image = image.transpose(turn)
    if profile and (transform := _to_srgb(profile, image.mode)):
        image = transform.apply(image)
    return np.array(image.convert("RGB"))


def _target(image: Image.Image, size: int, square: bool) -> tuple[int, int]:
    if square:
        return size, size
    shortest = min(image.size)
    factor = max(1, shortest // (2 * size))
    width, height = (min(side, _MAX_ASPECT_RATIO * shortest) // factor for side in image.size)
    return width, height


def _check_size(image: Image.Image) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise UserError(_TOO_LARGE)
    if 0 in image.size:
        raise UserError("it has no pixels")


def _from_deep_gray(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit picture white."""
    levels = np.nan_to_num(np.asarray(image, np.float32))
    if image.mode.startswith("I;16"):
        white = 65535.0
    else:  # 32-bit modes have no fixed range
        brightest = float(levels.max())
        white = next((top for top in (1.0, 255.0, 65535.0) if brightest <= top), brightest)
    return Image.fromarray(np.rint(levels.clip(0) * (255 / white)).astype(np.uint8))


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is damaged or is for other channels, which viewers ignore too."""
    try:
        return ImageCms.buildTransform(
            io.BytesIO(profile),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            flags=ImageCms.Flags.NOCACHE,  # lets threads share the transform
        )
    except ImageCms.PyCMSError:
        return None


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


def _name(photo: PhotoLike) -> str:
    if isinstance(photo, np.ndarray):
        return f"The {photo.dtype} array of shape {list(photo.shape)}"
    if isinstance(photo, Image.Image):
        return getattr(photo, "filename", "") or f"The {photo.width}x{photo.height} PIL image"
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
