"""`rlcap serve` under load: its speed against `rlcap caption`, and a long run with bad requests."""

import http.client
import json
import random
import secrets
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import cycle, islice
from os import environ
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import psutil

from benchmarks.bench import Bench, Size
from benchmarks.commands import rlcap
from benchmarks.timing import seconds
from rlcap.api.captioner import Captioner
from rlcap.data.photos import find_photos
from rlcap.serving.access import TOKEN_VARIABLE

_CLIENTS = 16
_TURNS = 2
_SOAK_PHOTOS = 64
_SOAK_PARTS = 10  # memory is read after each
_ROUNDING = 0.01  # by which a confidence may differ between batches
_BAD_KINDS = {  # and the status that each must get
    "no photo": 200,
    "cut photo": 200,
    "too large": 413,
    "too many": 413,
    "no form": 400,
    "leaves in upload": None,
    "leaves in queue": None,
}
_BOUNDARY = secrets.token_hex(16)
_BRIEFLY = "schedule={generator_pretrain_epochs: 2, adversarial_epochs: 0}"

Row = dict[str, Any]


def serve(
    bench: Bench, size: Size, model: str | None, photos: Path | None, requests: int | None
) -> dict[str, float]:
    """16 clients that send one photo at a time, against the loop of `rlcap caption`.

    Neither side's start-up is timed. They take turns, so that a slow spell hits both.
    """
    files = _photos(bench, photos, requests or 512)
    latencies: list[float] = []
    with _model(bench, model) as model, _Server(model) as server:
        captioner = Captioner.load(model)

        def timed_request(photo: Path) -> None:
            started = time.perf_counter()
            status, answer = server.post(_form(photo.name, photo.read_bytes()))
            latencies.append(time.perf_counter() - started)
            if status != 200 or "caption" not in answer[0]:
                raise RuntimeError(f"{photo}: {status} {answer}")

        def over_http(some: list[Path]) -> None:
            with ThreadPoolExecutor(_CLIENTS) as clients:
                list(clients.map(timed_request, some))

        sides = over_http, lambda some: list(captioner.describe(some))
        for side in sides:
            side(files[: 2 * _CLIENTS])
        latencies.clear()
        times = [[seconds(side, files[turn::_TURNS]) for side in sides] for turn in range(_TURNS)]
    own, theirs = np.sum(times, axis=0).tolist()
    return {
        "ratio": theirs / own,
        "photos_per_second": len(files) / own,
        "baseline_photos_per_second": len(files) / theirs,
    } | {f"p{rank}_seconds": float(np.percentile(latencies, rank)) for rank in (50, 90, 99)}


def soak(
    bench: Bench, size: Size, model: str | None, photos: Path | None, requests: int | None
) -> dict[str, float]:
    """5,000 requests from 16 clients, a tenth of them bad. Answers are checked by `caption`."""
    files = list(dict.fromkeys(_photos(bench, photos, _SOAK_PHOTOS)))
    requests, outcomes, megabytes = requests or 5000, Counter[str](), []
    with _model(bench, model) as model, _Server(model) as server:
        expected = [each._asdict() for each in Captioner.load(model).describe(files)]

        def request(number: int) -> str:
            rng = random.Random(number)
            own = rng.choice(expected)
            name, content = f"{number}.jpg", own["image"].read_bytes()
            if number % 10 == 9:
                kind = list(_BAD_KINDS)[number // 10 % len(_BAD_KINDS)]
                return "refused" if _is_refused(server, kind, content) else "mishandled"
            status, answer = server.post(_form(name, content))
            if status != 200 or [row["image"] for row in answer] != [name] or "error" in answer[0]:
                return "mishandled"
            if _same(answer[0], own):
                return "right"
            return "wrong_photo" if any(_same(answer[0], row) for row in expected) else "reworded"

        with ThreadPoolExecutor(_CLIENTS) as clients:
            for part in np.array_split(range(requests), _SOAK_PARTS):
                outcomes.update(clients.map(request, part.tolist()))
                megabytes.append(server.megabytes())
        left_in_queue = server.queued_photos()
    names = "right", "reworded", "wrong_photo", "refused", "mishandled"
    return (
        {"ratio": megabytes[_SOAK_PARTS // 2 - 1] / megabytes[-1]}  # half-way, over the end
        | {name: outcomes[name] for name in names}
        | {"distinct_captions": len({row["caption"] for row in expected})}
        | {"left_in_queue": left_in_queue}
        | {f"megabytes_{number}": value for number, value in enumerate(megabytes, 1)}
    )


def _same(row: Row, other: Row) -> bool:
    return (
        row["caption"] == other["caption"]
        and abs(row["confidence"] - other["confidence"]) < _ROUNDING
    )


def _is_refused(server: _Server, kind: str, photo: bytes) -> bool:
    """Sends a bad request, and tells whether it was handled as it should be."""
    contents = {"no photo": b"text" * 9999, "cut photo": photo[: len(photo) // 2]}
    body = _form("bad.jpg", *([b"."] * 65 if kind == "too many" else [contents.get(kind, photo)]))
    length = {"too large": 10**9, "leaves in upload": 2 * len(body)}.get(kind)
    if _BAD_KINDS[kind] is None:
        server.send(body, length).close()
        return True
    status, answer = server.post(photo if kind == "no form" else body, length)
    return status == _BAD_KINDS[kind] and "error" in (answer[0] if status == 200 else answer)


class _Server:
    """`rlcap serve` in its own process. The clients use http.client, which takes little CPU."""

    def __init__(self, model: str) -> None:
        command = [sys.executable, "-m", "rlcap", "serve", model, "--port", "0"]
        without_token = environ | {TOKEN_VARIABLE: ""}
        self._process = psutil.Popen(command, stdout=subprocess.PIPE, text=True, env=without_token)
        if not (url := self._process.stdout.readline().strip()):
            raise RuntimeError("rlcap serve did not start.")
        self._address = urlsplit(url).netloc

    def __enter__(self) -> _Server:
        return self

    def __exit__(self, *error: object) -> None:
        self._process.terminate()
        self._process.communicate()

    def send(self, body: bytes, length: int | None = None) -> http.client.HTTPConnection:
        headers = {"Content-Type": f"multipart/form-data; boundary={_BOUNDARY}"}
        headers["Content-Length"] = str(length or len(body))
        connection = http.client.HTTPConnection(self._address)
        connection.request("POST", "/caption", body, headers)
        return connection

    def post(self, body: bytes, length: int | None = None) -> tuple[int, Any]:
        with closing(self.send(body, length)) as connection:
            response = connection.getresponse()
            return response.status, json.load(response)

    def queued_photos(self) -> int:
        with closing(http.client.HTTPConnection(self._address)) as connection:
            connection.request("GET", "/info")
            return json.load(connection.getresponse())["queue"]["photos"]

    def megabytes(self) -> float:
        """Without the files that it maps."""
        info = self._process.memory_info()
        return (info.rss - info.shared) / 1e6


def _form(name: str, *contents: bytes) -> bytes:
    head = f'--{_BOUNDARY}\r\nContent-Disposition: form-data; name="files"; filename="{name}"'
    parts = (f"{head}\r\n\r\n".encode() + content + b"\r\n" for content in contents)
    return b"".join(parts) + f"--{_BOUNDARY}--\r\n".encode()


def _photos(bench: Bench, folder: Path | None, count: int) -> list[Path]:
    """So many photos. They repeat if there are too few."""
    if folder:
        return list(islice(cycle(find_photos([folder])), count))
    return list(islice(cycle(map(Path, bench.dataset.table["path"].to_pylist())), count))


@contextmanager
def _model(bench: Bench, given: str | None) -> Iterator[str]:
    if given:
        yield given
        return
    with TemporaryDirectory() as run:
        rlcap("train", "--data", bench.dataset.folder, "--out", run, _BRIEFLY)
        yield str(Path(run, "model"))
