"""Turns a PIL image of any mode into resized, upright sRGB pixels."""

import io
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from PIL import ExifTags, Image, ImageCms

from rlcap.data.bit_depth import is_deep_gray, to_8_bit_gray, white_level

# By EXIF orientation. Pillow's `exif_transpose` rewrites the other tags, and fails on odd ones.
_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_MAX_ASPECT_RATIO = 16  # a thinner picture is squeezed, since enlarging it could exhaust memory
_STRIP_PIXELS = 4_000_000


def to_pixels(image: Image.Image, size: int, square: bool, srgb: bool) -> np.ndarray:
    """uint8 [height, width, 3], as `load_photo` describes."""
    profile = image.info.get("icc_profile")
    image.load()  # Pillow rotates a TIFF here, and removes its orientation tag
    transpose = _TRANSPOSES.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    image = _convert_and_resize(image, _target_size(image, size, square))
    if transpose is not None:
        image = image.transpose(transpose)
    is_managed = srgb or image.mode == "CMYK"
    if profile and is_managed and (transform := _to_srgb(profile, image.mode)):
        image = transform.apply(image)
    return np.array(image.convert("RGB"))


def _convert_and_resize(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    """Converts a large picture strip by strip, so that it is never copied at its full size.

    Pillow resizes the width first and then the height, so this gives the same pixels.
    """
    white = white_level(strip for _, strip in _strips(image)) if is_deep_gray(image) else None
    is_opaque_rgb = image.mode == "RGB" and not image.has_transparency_data
    if is_opaque_rgb or image.width * image.height <= _STRIP_PIXELS or size[0] > image.width:
        return _opaque(image, white).resize(size, Image.Resampling.BICUBIC)
    narrow = Image.new("CMYK" if image.mode == "CMYK" else "RGB", (size[0], image.height))
    for top, strip in _strips(image):
        resized = _opaque(strip, white).resize((size[0], strip.height), Image.Resampling.BICUBIC)
        narrow.paste(resized, (0, top))
    return narrow.resize(size, Image.Resampling.BICUBIC)


def _strips(image: Image.Image) -> Iterator[tuple[int, Image.Image]]:
    rows = max(1, _STRIP_PIXELS // image.width)
    for top in range(0, image.height, rows):
        yield top, image.crop((0, top, image.width, min(top + rows, image.height)))


def _opaque(image: Image.Image, white: float | None) -> Image.Image:
    """The picture in RGB or CMYK, on a white background. `white` is a deep gray's white level."""
    if white:
        image = to_8_bit_gray(image, white)
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image if image.mode in ("RGB", "CMYK") else image.convert("RGB")


def _target_size(image: Image.Image, size: int, square: bool) -> tuple[int, int]:
    if square:
        return size, size
    shortest = min(image.size)
    factor = max(1, shortest // (2 * size))
    width, height = (min(side, _MAX_ASPECT_RATIO * shortest) // factor for side in image.size)
    return width, height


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
