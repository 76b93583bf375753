import select
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.serving.servers import form, photo, row, serving, until

MULTIPART = {"content-type": "multipart/form-data; boundary=b"}
EMPTY = {"photos": 0, "bytes": 0}


def status_of(connection):
    return int(connection.recv(4096).split()[1])


def test_a_request_over_a_limit_gets_413():
    with serving(request_bytes=50_000) as served:
        with served.start_upload(50_001) as no_body_sent:
            assert status_of(no_body_sent) == 413
        chunks = [form(b"")[:-9], *[bytes(10_000)] * 6]
        chunked = served.client.post("/caption", content=iter(chunks), headers=MULTIPART)
        assert (chunked.status_code, "50,000 bytes" in chunked.json()["error"]) == (413, True)
        many = served.caption(*[1] * 65)
        assert (many.status_code, "64 files" in many.json()["error"]) == (413, True)
        assert (served.model.batches, served.queue()) == ([], EMPTY)

        assert len(served.caption(*[1] * 64).json()) == 64
        exact = form(photo(5).ljust(50_000 - len(form(b"")), b"\0"))
        for content in (exact, iter([exact])):
            answer = served.client.post("/caption", content=content, headers=MULTIPART)
            assert answer.json() == [row("a", 5)]


def test_a_client_that_sends_everything_before_it_reads_sees_the_refusal():
    with serving(request_bytes=1000) as served:
        request = urllib.request.Request(f"{served.url}caption", form(bytes(30_000_000)), MULTIPART)
        with pytest.raises(urllib.error.HTTPError, match="413"):
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)


def test_a_full_queue_gets_429_while_the_model_is_busy():
    with serving(queued_photos=4) as served, ThreadPoolExecutor(2) as clients:
        served.model.open.clear()
        three = clients.submit(served.caption, 1, 2, 3)
        until(lambda: served.queue()["photos"] == 3)
        refused = served.caption(4, 5)
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        one = clients.submit(served.caption, 6)
        until(lambda: served.queue()["photos"] == 4)
        with served.start_upload(100) as no_body_sent:
            assert status_of(no_body_sent) == 429
        assert served.client.get("/health").json() == {"status": "ok"}
        served.model.open.set()
        assert (len(three.result().json()), one.result().json()) == (3, [row("0", 6)])
        assert served.caption(1, 2, 3, 4, 5).status_code == 413  # it could never fit


def test_uploads_together_hold_a_bounded_number_of_bytes_and_free_them_on_leaving():
    with serving(request_bytes=10_000) as served:
        with ExitStack() as uploads:
            for _ in range(8):
                uploads.enter_context(served.start_upload(10_000, form(b"")[:-9]))
            until(lambda: served.queue() == {"photos": 8, "bytes": 80_000})
            assert served.caption(1).status_code == 429
            chunked = served.client.post("/caption", content=iter([form(b"")]), headers=MULTIPART)
            assert chunked.status_code == 429
        until(lambda: served.queue() == EMPTY)
        assert served.caption(1).status_code == 200


@pytest.mark.parametrize("trickle", [b"", b"x"])
def test_a_stalled_upload_loses_its_place(trickle):
    with serving(stall_seconds=0.3) as served, served.start_upload(9999, form(b"")[:-9]) as upload:
        for _ in range(200):
            if select.select([upload], [], [], 0.05)[0]:
                break
            upload.sendall(trickle)
        else:
            pytest.fail("no answer")
        assert (status_of(upload), served.queue()) == (408, EMPTY)


def test_the_photo_of_a_client_that_left_is_not_captioned():
    with serving() as served, ThreadPoolExecutor(1) as client:
        waiting = served.server._service.batcher._waiting
        served.model.open.clear()
        first = client.submit(served.caption, 1)
        until(lambda: served.model.batches)
        with served.start_upload(len(body := form(photo(2))), body):
            until(lambda: waiting)
        until(lambda: served.queue()["photos"] == 1 and not waiting)
        served.model.open.set()
        assert (first.result().json(), served.caption(3).json()) == ([row("0", 1)], [row("0", 3)])
        assert served.model.batches == [[1], [3]]
