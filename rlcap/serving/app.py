"""The routes."""

import asyncio
import uuid
from collections.abc import Awaitable
from importlib.resources import files
from pathlib import PurePath
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from rlcap.data.photos import SUFFIXES
from rlcap.runtime.errors import UserError
from rlcap.serving.access import check_token
from rlcap.serving.captioning import CaptionService
from rlcap.serving.limits import Limits
from rlcap.serving.middleware import draining, guarded, refusal
from rlcap.serving.uploads import Uploads

_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


def create_app(service: CaptionService, limits: Limits, token: str | None) -> ASGIApp:
    # Without openapi_url there is no /docs, whose page loads its scripts from a CDN.
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.add_exception_handler(HTTPException, refusal)
    app.add_exception_handler(ClientDisconnect, lambda *_: Response(status_code=499))
    app.include_router(_model_routes(service, limits, token))
    app.include_router(_open_routes())
    # A page that rebinds its name to this server has no token, so with one any name is safe.
    return draining(guarded(app, any_host=token is not None))


def _model_routes(service: CaptionService, limits: Limits, token: str | None) -> APIRouter:
    async def authorise(request: Request) -> None:
        if token is not None:
            check_token(request.headers, token)

    routes = APIRouter(dependencies=[Depends(authorise)])
    uploads, instance = Uploads(limits), uuid.uuid4().hex

    @routes.post("/caption")
    async def caption(request: Request) -> Response:
        async with uploads.accept(request) as photos:
            return JSONResponse(await _while_connected(request, service.rows(photos)))

    @routes.post("/preview")
    async def preview(request: Request) -> Response:
        async with uploads.accept(request) as photos:
            try:
                return Response(await service.preview(photos[0]), media_type="image/jpeg")
            except UserError as error:
                raise HTTPException(422, str(error)) from None

    @routes.get("/info")
    async def info() -> dict[str, Any]:
        return {
            "instance": instance,
            "queue": {"photos": uploads.photos, "bytes": uploads.bytes},
            "limits": {
                "request_bytes": limits.request_bytes,
                "request_files": limits.request_files,
                "queued_photos": limits.queued_photos,
                "queued_bytes": limits.queued_bytes,
            },
            "suffixes": SUFFIXES,
        }

    return routes


def _open_routes() -> APIRouter:
    """These need no token, and tell nothing about the model or any photo."""
    routes = APIRouter()
    page = {
        file.name: (file.read_bytes(), media_type)
        for file in (files("rlcap.serving") / "page").iterdir()
        if (media_type := _MEDIA_TYPES.get(PurePath(file.name).suffix))
    }

    @routes.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @routes.get("/page/{name}")
    async def page_file(name: str) -> Response:
        if name not in page:
            raise HTTPException(404)
        content, media_type = page[name]
        return Response(content, media_type=media_type)

    @routes.get("/")
    async def index() -> Response:
        return await page_file("index.html")

    return routes


async def _while_connected[T](request: Request, work: Awaitable[T]) -> T:
    """Cancels the work if the client leaves. After the body, that is the only message to come."""
    result, left = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([result, left], return_when=asyncio.FIRST_COMPLETED)
        if not result.done():
            raise ClientDisconnect
        return result.result()
    finally:
        result.cancel()
        left.cancel()
