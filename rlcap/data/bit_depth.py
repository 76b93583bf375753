"""Scales pictures of more than 8 bits to 8, by the range of levels that they use.

Scientific and industrial cameras save 10, 12 or 14 bits in a 16-bit file, without scaling them.
"""

import re
from collections.abc import Callable, Iterable

import numpy as np
from PIL import Image, ImageChops, ImageFile

_WHITE_LEVELS = (255, 1023, 4095, 16383, 65535)
_BYTE_TO_16_BITS = 257
_RGB_16 = re.compile(r"RGB;16[BLN]")


def is_deep_gray(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def white_level(strips: Iterable[Image.Image]) -> float:
    """The level that stands for white in a deep gray picture."""
    brightest, full_range, is_16_bit = 0.0, True, False
    for strip in strips:
        levels = _levels(strip)
        brightest = max(brightest, float(levels.max()))
        # A picture that was converted from 8 bits uses the full range, however dark it is.
        full_range = full_range and not (levels % _BYTE_TO_16_BITS).any()
        is_16_bit = strip.mode.startswith("I;16")
    if brightest <= 1 and not is_16_bit:
        return 1.0
    whites = _WHITE_LEVELS[-1:] if full_range else _WHITE_LEVELS
    return next((white for white in whites if brightest <= white), brightest)


def to_8_bit_gray(image: Image.Image, white: float) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit picture white."""
    return Image.fromarray(np.rint(_levels(image).clip(0) * (255 / white)).astype(np.uint8))


def is_16_bit_rgb(image: ImageFile.ImageFile) -> bool:
    """Call this before the image is loaded."""
    return bool(image.tile) and all(_RGB_16.fullmatch(_raw_mode(t.args)) for t in image.tile)


def rescale_16_bit_rgb(image: Image.Image, reopen: Callable[[], ImageFile.ImageFile]) -> None:
    """Brightens, in place, a 16-bit colour picture whose levels have 14 bits or fewer.

    Pillow keeps only each level's high byte. Decoding with the other byte order gives the low one.
    """
    histogram = np.reshape(image.histogram(), (3, 256)).sum(axis=0)
    white = next(w for w in _WHITE_LEVELS if np.flatnonzero(histogram)[-1] <= w // 256)
    if white == _WHITE_LEVELS[-1]:
        return
    with reopen() as low:
        low.tile = [tile._replace(args=_swap_byte_order(tile.args)) for tile in low.tile]
        if ImageChops.difference(image, low).getbbox() is None:  # converted from 8 bits
            return
        image.paste(image.point(lambda byte: min(255, round(byte * 256 * 255 / white))))
        low.paste(low.point(lambda byte: round(byte * 255 / white)))
        image.paste(ImageChops.add(image, low))


def _levels(image: Image.Image) -> np.ndarray:
    return np.nan_to_num(np.asarray(image, np.float32))


def _raw_mode(decoder_arguments: object) -> str:
    if isinstance(decoder_arguments, tuple) and decoder_arguments:
        return str(decoder_arguments[0])
    return str(decoder_arguments)


def _swap_byte_order(decoder_arguments: tuple | str | None) -> tuple | str:
    swapped = "RGB;16L" if _raw_mode(decoder_arguments) == "RGB;16B" else "RGB;16B"
    return (swapped, *decoder_arguments[1:]) if isinstance(decoder_arguments, tuple) else swapped
