import json
import os
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from rlcap.api.captioner import Captioner
from rlcap.serving.batching import Batcher
from rlcap.serving.server import Server
from tests.commands import invoke
from tests.serving.servers import BREAKS_THE_RULES, CRASHES, photo, row, serving, until


def test_concurrent_requests_share_batches_and_each_gets_its_own_rows():
    with serving() as served, ThreadPoolExecutor(16) as clients:
        served.model.open.clear()
        answers = [
            clients.submit(served.caption, n, b"broken", 100 + n, 200 + n) for n in range(16)
        ]
        until(lambda: served.queue()["photos"] == 64)
        served.model.open.set()
        for n, answer in enumerate(answers):
            first, broken, *others = answer.result().json()
            assert [first, *others] == [row("0", n), row("2", 100 + n), row("3", 200 + n)]
            assert broken.keys() == {"image", "error"}
            assert "not a photo" in broken["error"]
        assert 3 < max(map(len, served.model.batches)) <= 32
        assert served.queue() == {"photos": 0, "bytes": 0}


def test_a_photo_that_the_model_fails_on_fails_alone(capsys):
    with serving() as served, ThreadPoolExecutor(2) as clients:
        served.model.open.clear()
        clients.submit(served.caption, 0)
        until(lambda: served.model.batches)
        answer = clients.submit(served.caption, 1, CRASHES, 2, BREAKS_THE_RULES, 3)
        until(lambda: len(served.server._service.batcher._waiting) == 5)
        served.model.open.set()
        rows = answer.result().json()
        assert len(served.model.batches[1]) == 5
        assert rows[::2] == [row("0", 1), row("2", 2), row("4", 3)]
        assert "model failed" in rows[1]["error"]
        assert rows[3] == {"image": "3", "error": "No caption keeps to the rules."}
        assert served.caption(4).json() == [row("0", 4)]
    assert "out of \\x1b[31m luck" in capsys.readouterr().err


def test_clients_that_wait_for_their_answers_end_up_in_one_batch(monkeypatch):
    monkeypatch.setattr("rlcap.serving.batching._WAIT_SHARE", 10)
    sizes = []

    def process(items):
        sizes.append(len(items))
        time.sleep(0.05)
        return items

    def client(number):
        time.sleep(0.005 * number)
        return [batcher.submit((number, turn)).result() for turn in range(5)]

    batcher = Batcher(process, 32)
    threading.Thread(target=batcher.run, daemon=True).start()
    with ThreadPoolExecutor(8) as clients:
        results = list(clients.map(client, range(8)))
    batcher.close()
    assert results == [[(number, turn) for turn in range(5)] for number in range(8)]
    assert sizes.count(8) >= 3


def test_names_come_back_as_sent_and_nothing_but_files_is_read(tmp_path):
    (file := tmp_path / "local.png").write_bytes(photo(9))
    with serving() as served:
        name = "../été/<b>猫.png"
        answer = served.client.post("/caption", files={"files": (name, photo(7))})
        assert answer.json() == [row(name, 7)]
        named_so = served.client.post("/caption", files={"files": (str(file), bytes(file))})
        assert "not a photo" in named_so.json()[0]["error"]
        for text in (str(file), served.url + "health"):
            refused = served.client.post("/caption", files={"files": (None, text)})
            assert (refused.status_code, "curl -F" in refused.json()["error"]) == (400, True)
        assert served.caption(7, data={"beam": "3"}).status_code == 400
        assert served.client.post("/caption", json={"files": str(file)}).status_code == 415
        headers = {"content-type": "multipart/form-data; boundary=b"}
        assert served.client.post("/caption", content="no form", headers=headers).status_code == 400
        assert served.model.batches == [[7]]


def test_the_command_answers_as_caption_does_and_finishes_on_sigterm(
    run, scene_photos, monkeypatch
):
    photos = sorted(scene_photos.glob("*.png"))[:3]
    options = ["--beam", 2, "--max-length", 8, "--ban", "red"]
    expected = json.loads(invoke("caption", run / "model", *photos, "--json", *options).stdout)
    describe, serve = Captioner.describe_loaded, Server.run
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()

    def is_listening():
        with socket.socket() as connection:
            return connection.connect_ex(address) == 0

    def terminated_meanwhile(self, arrays, **decoding):
        if arrays[0][0].any():  # and not the warm-up's black photo
            os.kill(os.getpid(), signal.SIGTERM)
            until(lambda: not is_listening())
        return describe(self, arrays, **decoding)

    def post():
        until(is_listening)
        files = [("files", (str(each), each.read_bytes())) for each in photos]
        url = "http://{}:{}/caption".format(*address)
        return httpx.post(url, files=files, timeout=120, trust_env=False).json()

    def serve_unless_the_client_fails(self):
        answer.add_done_callback(lambda _: self.stop())
        serve(self)

    monkeypatch.setattr(Server, "run", serve_unless_the_client_fails)
    monkeypatch.setattr(Captioner, "describe_loaded", terminated_meanwhile)
    monkeypatch.delenv("RLCAP_TOKEN", raising=False)
    with ThreadPoolExecutor(1) as client:
        answer = client.submit(post)
        done = invoke("serve", run / "model", "--port", address[1], *options)
    assert (done.exit_code, done.stdout) == (0, f"http://127.0.0.1:{address[1]}/\n"), done.output
    assert answer.result() == [pytest.approx(each, abs=0.01) for each in expected]


def test_bad_decoding_options_stop_the_start(run):
    done = invoke("serve", run / "model", "--port", 0, "--min-length", 9, "--max-length", 3)
    assert (done.exit_code, done.stdout) == (2, "")
