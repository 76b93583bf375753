"""Reads a request's files into memory, within the server's limits."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager

from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from rlcap.serving.limits import Limits

_HOW_TO_SEND = "Send each photo as a multipart file named files, as in: curl -F files=@photo.jpg"

# It logs each malformed form. The client is told, and should not be able to fill the server's log.
logging.getLogger("python_multipart").setLevel(logging.CRITICAL)


class Uploads:
    """Counts the photos and bytes of the open requests. Only the event loop's thread uses it."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._reserved: dict[int, tuple[int, int]] = {}  # photos and bytes, by the request's id
        self.photos = self.bytes = 0

    @asynccontextmanager
    async def accept(self, request: Request) -> AsyncIterator[list[UploadFile]]:
        """The request's files. They keep their place in the queue until the block ends."""
        if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            raise HTTPException(415, f"The request is not multipart/form-data. {_HOW_TO_SEND}")
        form = FormData()
        try:
            self._reserve(request, 1, int(request.headers.get("content-length", 0)))
            form = await self._parse(request)
            files = [file for file in form.getlist("files") if isinstance(file, UploadFile)]
            if not files:
                raise HTTPException(400, f"The request has no photos. {_HOW_TO_SEND}")
            if len(files) < len(form.multi_items()):
                raise HTTPException(400, f"The request has other fields. {_HOW_TO_SEND}")
            self._reserve(request, len(files), 0)
            yield files
        finally:
            photos, size = self._reserved.pop(id(request), (0, 0))
            self.photos, self.bytes = self.photos - photos, self.bytes - size
            for _, part in form.multi_items():
                if isinstance(part, UploadFile):
                    part.file.close()

    def _reserve(self, request: Request, photos: int, size: int) -> None:
        """Raises the request's reservation to at least this much, or refuses the request."""
        limits = self._limits
        if size > limits.request_bytes:
            raise HTTPException(
                413,
                f"The request is over the limit of {limits.request_bytes:,} bytes. "
                "Send fewer or smaller photos.",
            )
        photos_before, size_before = self._reserved.get(id(request), (0, 0))
        photos, size = max(photos, photos_before), max(size, size_before)
        all_photos, all_bytes = (
            self.photos + photos - photos_before,
            self.bytes + size - size_before,
        )
        if all_photos > limits.queued_photos or all_bytes > limits.queued_bytes:
            raise HTTPException(429, "The queue is full. Try again shortly.", {"Retry-After": "1"})
        self._reserved[id(request)] = photos, size
        self.photos, self.bytes = all_photos, all_bytes

    async def _parse(self, request: Request) -> FormData:
        most = self._limits.request_files
        async with aclosing(self._body(request)) as body:
            parser = MultiPartParser(request.headers, body, max_files=most)
            parser.spool_max_size = self._limits.request_bytes  # no photo is written to disk
            try:
                return await parser.parse()
            except MultiPartException as error:
                if len(parser.items) < most:
                    raise HTTPException(400, f"{error.message} {_HOW_TO_SEND}") from None
                raise HTTPException(
                    413, f"The request is over the limit of {most} files. Send fewer photos."
                ) from None

    async def _body(self, request: Request) -> AsyncGenerator[bytes]:
        """The body's chunks. They are counted, since a chunked body declares no length."""
        limits, now = self._limits, asyncio.get_running_loop().time
        deadline, size = now() + limits.stall_seconds, 0
        async with aclosing(request.stream()) as chunks:
            while True:
                try:
                    async with asyncio.timeout_at(deadline):
                        chunk = await anext(chunks)
                except TimeoutError:
                    raise HTTPException(408, "The upload stalled. Send it again.") from None
                if not chunk:
                    return
                size += len(chunk)
                self._reserve(request, 1, size)
                earned = len(chunk) / limits.min_bytes_per_second
                deadline = min(deadline + earned, now() + limits.stall_seconds)
                yield chunk
