"""From an uploaded file to its row of the answer, or to its preview."""

import asyncio
import io
import os
import time
from concurrent.futures import ThreadPoolExecutor
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from PIL import Image
from starlette.datastructures import UploadFile

from rlcap.data.photos import PhotoError, load_photo
from rlcap.report.caption_rows import Row
from rlcap.runtime.errors import UserError
from rlcap.runtime.memory import release_freed_memory
from rlcap.serving.batching import Batcher, BatchError

if TYPE_CHECKING:
    from rlcap.api.captioner import Captioned, Captioner, LoadedPhoto

_BATCH_SIZE = 32
_PREVIEW_SIDE = 480
_RELEASE_SECONDS = 20


class CaptionService:
    """Threads decode the photos. The model runs in whichever thread calls `batcher.run`."""

    def __init__(self, captioner: Captioner, **decoding: Any) -> None:
        self._captioner, self._decoding = captioner, decoding
        self._load_photo = captioner.photo_loader(**decoding)
        self._loaders = ThreadPoolExecutor(min(16, os.cpu_count() or 1), "load")
        self.batcher = Batcher(self._describe, _BATCH_SIZE)
        self._released = time.monotonic()

    def warm_up(self) -> None:
        """Captions one photo, so that bad options or a broken device fail at the start."""
        self._describe([self._load_photo(np.zeros((64, 64, 3), np.uint8))])

    async def rows(self, uploads: list[UploadFile]) -> list[dict[str, Any]]:
        """Each photo's row, as `rlcap caption --json` prints it, or its error."""
        return await asyncio.gather(*map(self._row, uploads))

    async def preview(self, upload: UploadFile) -> bytes:
        """A small JPEG, for a format that the browser cannot show. Raises `UserError`."""
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._loaders, _small_jpeg, upload.file)

    async def _row(self, upload: UploadFile) -> dict[str, Any]:
        name, loop = upload.filename or "", asyncio.get_running_loop()
        pixels = await loop.run_in_executor(self._loaders, self._load, upload.file)
        if isinstance(pixels, str):
            return _error_row(name, pixels)
        try:
            result = await asyncio.wrap_future(self.batcher.submit(pixels))
        except BatchError:
            return _error_row(name, "the model failed on it. The server's log has the cause")
        if result.error:
            return _error_row(name, result.error.reason)
        assert result.caption is not None
        assert result.confidence is not None
        return Row(name, result.caption, result.confidence).rounded()._asdict()

    def _load(self, file: IO[bytes]) -> LoadedPhoto | str:
        """The pixels, or why there are none. A traceback would keep the picture in memory."""
        try:
            return self._load_photo(file)
        except PhotoError as error:
            return error.reason
        except UserError:
            return "the server ran out of memory while decoding it. Scale it down"

    def _describe(self, photos: list[LoadedPhoto]) -> list[Captioned]:
        described = self._captioner.describe_loaded(photos, **self._decoding)
        # Batches of many sizes leave holes in the heap, which would add up over a long time.
        if time.monotonic() - self._released > _RELEASE_SECONDS:
            release_freed_memory()
            self._released = time.monotonic()
        return [rows[0] for rows in described]


def _error_row(name: str, reason: str) -> dict[str, str]:
    return {"image": name, "error": f"{reason[:1].upper()}{reason[1:]}."}


def _small_jpeg(file: IO[bytes]) -> bytes:
    image = Image.fromarray(load_photo(file, _PREVIEW_SIDE // 2, square=False))
    image.thumbnail((_PREVIEW_SIDE, _PREVIEW_SIDE))
    image.save(content := io.BytesIO(), "JPEG", quality=80)
    return content.getvalue()
