"""A real server on loopback, around a captioner whose captions can be told from the photos."""

import io
import socket
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.parse import urlsplit

import httpx
from PIL import Image

from rlcap.data.photos import PhotoError, load_photo
from rlcap.serving.captioning import CaptionService
from rlcap.serving.limits import Limits
from rlcap.serving.server import Server, listen

TOKEN = "a-token-for-the-tests"
CRASHES, BREAKS_THE_RULES = 254, 253


def photo(shade, format="PNG"):
    Image.new("RGB", (32, 24), (shade,) * 3).save(content := io.BytesIO(), format)
    return content.getvalue()


def row(name, shade):
    return {"image": name, "caption": f"shade {shade}", "confidence": round(shade / 255, 4)}


class ShadeCaptioner:
    """Names a photo's shade of grey. Lighter is more confident. It waits while `open` is clear."""

    def __init__(self):
        self.batches, self.open = [], threading.Event()
        self.open.set()

    def photo_loader(self):
        return lambda file: load_photo(file, 2)

    def describe_loaded(self, arrays):
        self.batches.append(shades := [int(array[0, 0, 0]) for array in arrays])
        assert self.open.wait(60)
        if CRASHES in shades:
            raise RuntimeError("out of \x1b[31m luck")
        errors = {BREAKS_THE_RULES: PhotoError("0", "no caption keeps to the rules")}
        return [
            [
                SimpleNamespace(
                    caption=f"shade {each}", confidence=each / 255, error=errors.get(each)
                )
            ]
            for each in shades
        ]


class Served:
    def __init__(self, server, model, client):
        self.server, self.url, self.model, self.client = server, server.url, model, client

    def caption(self, *contents, **options):
        """Posts photos named 0, 1 and so on. A number stands for a photo of that shade."""
        contents = [photo(each) if isinstance(each, int) else each for each in contents]
        files = [("files", (str(number), each)) for number, each in enumerate(contents)]
        return self.client.post("/caption", files=files, **options)

    def queue(self):
        return self.client.get("/info").json()["queue"]

    def start_upload(self, length, body=b""):
        """A socket that has sent the headers of a request, and this much of its body."""
        address = urlsplit(self.url)
        connection = socket.create_connection((address.hostname, address.port), 30)
        head = "POST /caption HTTP/1.1\r\nHost: localhost\r\n"
        head += f"Content-Type: multipart/form-data; boundary=b\r\nContent-Length: {length}\r\n\r\n"
        connection.sendall(head.encode() + body)
        return connection


@contextmanager
def serving(token=None, **limits):
    model = ShadeCaptioner()
    server = Server(CaptionService(model), listen("127.0.0.1", 0, token), Limits(**limits), token)
    (thread := threading.Thread(target=server.run, daemon=True)).start()
    try:
        with httpx.Client(base_url=server.url, timeout=60, trust_env=False, verify=False) as client:
            yield Served(server, model, client)
    finally:
        model.open.set()
        server.stop()
        thread.join(30)
    assert not thread.is_alive()


def form(content):
    head = b'--b\r\nContent-Disposition: form-data; name="files"; filename="a"\r\n\r\n'
    return head + content + b"\r\n--b--\r\n"


def until(condition):
    end = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.01)
