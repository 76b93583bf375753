"""Bounds the memory that decoding photos takes, and tells running out of it from a damaged file."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_DECODER_BYTES_PER_PIXEL = 8


class PixelBudget:
    """Makes threads wait, in turn, so that only so many pixels are being decoded at once."""

    def __init__(self, pixels: int) -> None:
        self._free = pixels
        self._queue, self._changed = threading.Lock(), threading.Condition()

    @contextmanager
    def reserve(self, pixels: int) -> Iterator[None]:
        # While a large photo waits, `_queue` keeps smaller ones from overtaking it.
        with self._queue, self._changed:
            self._changed.wait_for(lambda: self._free >= pixels)
            self._free -= pixels
        try:
            yield
        finally:
            with self._changed:
                self._free += pixels
                self._changed.notify_all()


def raise_if_out_of_memory(error: Exception, pixels: int) -> None:
    """Raises MemoryError if a decoder's error on so many pixels may come from a lack of memory.

    libjpeg and libwebp report a failed allocation as they do a broken file, so this tries one.
    """
    if re.search("out of memory|memory allocation|bad_alloc", str(error), re.IGNORECASE):
        raise MemoryError from error
    np.empty(pixels * _DECODER_BYTES_PER_PIXEL, np.uint8)


def webp_pixels(header: bytes) -> int:
    """The pixel count in a WebP file's first 30 bytes, or 0 for another format.

    libwebp allocates its canvas while Pillow opens the file, before Pillow knows the size.
    """
    bits = int.from_bytes(header[21:30], "little")
    match header[8:16]:
        case b"WEBPVP8X":
            return ((bits >> 24 & 0xFFFFFF) + 1) * ((bits >> 48) + 1)
        case b"WEBPVP8L":
            return ((bits & 0x3FFF) + 1) * ((bits >> 14 & 0x3FFF) + 1)
        case b"WEBPVP8 ":
            return (bits >> 40 & 0x3FFF) * (bits >> 56 & 0x3FFF)
    return 0
