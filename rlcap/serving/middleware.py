"""What happens to every request and response, whatever its route."""

import asyncio
from contextlib import suppress

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rlcap.serving.access import SECURITY_HEADERS, check_host, check_site

_DRAIN_SECONDS = 5


def refusal(_request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)


def guarded(app: ASGIApp, any_host: bool) -> ASGIApp:
    """Refuses other sites' requests, and adds the security headers to every response."""

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SECURITY_HEADERS)
            await send(message)

        request, handler = Request(scope), app
        try:
            if not any_host:
                check_host(request.headers)
            check_site(request)
        except HTTPException as error:
            handler = refusal(request, error)
        await handler(scope, receive, send_with_headers)

    return guard


def draining(app: ASGIApp) -> ASGIApp:
    """After an early refusal is sent, discards the rest of the body for a few seconds.

    Closing a socket with unread data resets it. A client that sends its whole request before it
    reads, as urllib does, would see a broken pipe in place of the 413 or 429.
    """

    async def drain(scope: Scope, receive: Receive, send: Send) -> None:
        unread = scope["method"] == "POST"

        async def receive_and_note() -> Message:
            nonlocal unread
            message = await receive()
            unread = message.get("more_body", False)
            return message

        async def send_then_drain(message: Message) -> None:
            if unread and message["type"] == "http.response.body" and not message.get("more_body"):
                await send({**message, "more_body": True})
                with suppress(TimeoutError):
                    async with asyncio.timeout(_DRAIN_SECONDS):
                        while unread:
                            await receive_and_note()
                message = {"type": "http.response.body"}
            await send(message)

        await app(scope, receive_and_note, send_then_drain)

    return drain
