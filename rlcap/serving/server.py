"""Starts and stops the server."""

import os
import re
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from rlcap.runtime.errors import UserError
from rlcap.serving.access import TOKEN_VARIABLE, is_loopback
from rlcap.serving.app import create_app
from rlcap.serving.captioning import CaptionService
from rlcap.serving.limits import Limits

_MIN_TOKEN_LENGTH = 16
_SET_A_TOKEN = f"Make one with: export {TOKEN_VARIABLE}=$(openssl rand -hex 24)"


def read_token() -> str | None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if token and not re.fullmatch(rf"[!-~]{{{_MIN_TOKEN_LENGTH},}}", token):
        raise UserError(
            f"{TOKEN_VARIABLE} must be at least {_MIN_TOKEN_LENGTH} ASCII characters, with no "
            f"spaces. {_SET_A_TOKEN}"
        )
    return token or None


def listen(host: str, port: int, token: str | None) -> socket.socket:
    """Takes the port. Clients that connect before the server runs wait for it."""
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    except OSError, UnicodeError:
        raise UserError(f"--host {host!r} is not an address or a known name. Check it.") from None
    if token is None and not is_loopback(str(address[0])):
        raise UserError(
            f"Other machines could reach --host {host}, so it needs a token in the environment "
            f"variable {TOKEN_VARIABLE}. {_SET_A_TOKEN}"
        )
    try:
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise UserError(
            f"Cannot listen on {host}, port {port}: {os.strerror(error.errno or 0).lower()}. "
            "Choose another --port or --host."
        ) from None
    # Connections inherit this. Without it, each answer's body waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class Server:
    def __init__(
        self, service: CaptionService, listener: socket.socket, limits: Limits, token: str | None
    ) -> None:
        host, port = listener.getsockname()[:2]
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{port}/"
        self._service, self._listener = service, listener
        config = uvicorn.Config(
            create_app(service, limits, token),
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,  # uvicorn's own would close every log handler of the process
            log_level="warning",  # an access log would repeat whatever a client puts in a URL
            server_header=False,
        )
        self._http = uvicorn.Server(config)

    def run(self) -> None:
        """Serves until `stop`. The model runs in the calling thread, and HTTP in another.

        Call it from the main thread: only there does glibc reuse the memory of large tensors.
        """

        def serve_http() -> None:
            try:
                self._http.run([self._listener])
            finally:
                self._service.batcher.close()

        threading.Thread(target=serve_http, name="http", daemon=True).start()
        self._service.batcher.run()
        if not self._http.should_exit:
            raise RuntimeError("The HTTP server stopped by itself.")

    def stop(self) -> None:
        """Refuses new connections. `run` returns when the accepted requests are answered."""
        self._http.should_exit = True

    @contextmanager
    def stopping_on_signals(self) -> Iterator[None]:
        """In this block, SIGTERM and Ctrl-C call `stop`. A further Ctrl-C interrupts."""

        def handle(*_: object) -> None:
            self.stop()
            signal.signal(signal.SIGINT, signal.default_int_handler)

        before = {each: signal.signal(each, handle) for each in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for each, handler in before.items():
                signal.signal(each, handler)
