import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from rlcap.data import downloads
from rlcap.runtime.errors import UserError
from tests.data.samples import read


def zipped(members):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return out.getvalue()


CONTENT = zipped(
    {
        "photos/a.jpg": "a" * 1000,
        "../outside.txt": "b",
        "Flickr8k.token.txt": "a.jpg#0\tA dog",
        "__MACOSX/photos/a.jpg": "",
    }
)


class Handler(BaseHTTPRequestHandler):
    """Redirects once, as GitHub does, and then serves ranges of the server's content."""

    def do_GET(self):
        if self.path == "/data.zip":
            self.send_response(302)
            self.send_header("Location", "/stored")
            self.end_headers()
            return
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        self.server.starts.append(start)
        content = self.server.content
        if content is None:
            self.send_error(404)
            return
        start *= self.server.resumes
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        self.wfile.write(content[start:])

    def log_message(self, *arguments):
        """Keeps the test's output quiet."""


@pytest.fixture
def server(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content, server.resumes, server.starts = CONTENT, True, []
        server.folder = tmp_path / "downloads" / "sample"
        url = f"http://127.0.0.1:{server.server_port}/data.zip"
        archive = downloads.Archive(
            url, len(CONTENT), "sha256", hashlib.sha256(CONTENT).hexdigest()
        )
        monkeypatch.setattr(downloads, "ARCHIVES", {"sample": [archive]})
        monkeypatch.setattr(downloads, "user_cache_path", lambda name: tmp_path)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)  # which must not matter
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_an_archive_is_fetched_once_and_unpacked_inside_its_folder(server, tmp_path):
    assert downloads.download("sample") == downloads.download("sample") == server.folder
    assert server.starts == [0]
    assert (server.folder / "photos/a.jpg").read_text() == "a" * 1000
    assert list(tmp_path.rglob("outside.txt")) == [server.folder / "outside.txt"]
    assert not (server.folder / "data.zip").exists()
    assert [photo.path for photo in read(server.folder).photos] == [server.folder / "photos/a.jpg"]


@pytest.mark.parametrize("resumes", [True, False])
def test_an_interrupted_download_completes_whether_or_not_the_server_supports_ranges(
    server, resumes
):
    server.resumes = resumes
    server.folder.mkdir(parents=True)
    (server.folder / "data.zip").write_bytes(CONTENT[:300])
    assert (downloads.download("sample") / "photos/a.jpg").exists()
    assert server.starts == [300]


def test_a_server_that_stops_early_leaves_a_file_to_resume(server):
    server.content = CONTENT[:300]
    with pytest.raises(UserError, match="only part of it"):
        downloads.download("sample")
    server.content = CONTENT
    assert (downloads.download("sample") / "photos/a.jpg").exists()
    assert server.starts == [0, 300, 300]


def test_a_damaged_download_is_not_unpacked_and_is_fetched_again(server):
    server.content = CONTENT.replace(b"aaa", b"aba")
    with pytest.raises(UserError, match="arrived damaged"):
        downloads.download("sample")
    assert not (server.folder / "photos").exists()
    server.content = CONTENT
    assert (downloads.download("sample") / "photos/a.jpg").exists()


def test_an_archive_fetched_by_hand_is_used(server):
    server.content = None
    with pytest.raises(UserError, match=r"(?s)404.*save it as .*data\.zip"):
        downloads.download("sample")
    (server.folder / "data.zip").write_bytes(CONTENT)
    assert (downloads.download("sample") / "photos/a.jpg").exists()
