import hashlib
import json
import os
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REVISION = "a" * 40
FILES = ["config.json", "tokenizer.json", "model.safetensors", "preprocessor_config.json"]
FETCH = f"""
from rlcap.models.encoder_names import BaseModelId
from rlcap.models.vlm.files import base_folder
print(*sorted(file.name for file in base_folder(BaseModelId("a/model", "{REVISION}")).iterdir()))
"""


class Hub(BaseHTTPRequestHandler):
    """A model whose files hold their own names. The last one is slow to arrive."""

    def do_GET(self):
        self.server.requests.append((self.command, name := self.path.rpartition("/")[2]))
        entries = [{"type": "file", "path": f, "size": len(f), "oid": oid(f)} for f in FILES]
        content = (json.dumps(entries) if "/tree/" in self.path else name).encode()
        self.send_response(200)
        headers = {"Content-Length": len(content), "ETag": oid(name), "X-Repo-Commit": REVISION}
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            time.sleep(2 * (name == FILES[-1]))
            self.wfile.write(content)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


def oid(name):
    return hashlib.sha1(name.encode()).hexdigest()


def test_a_nodes_processes_fetch_a_model_once_and_none_takes_half_of_it(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.requests = []
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        env |= {"HF_HOME": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}

        def fetch():
            return subprocess.Popen([sys.executable, "-c", FETCH], env=env, stdout=subprocess.PIPE)

        first = fetch()
        while first.poll() is None and len(list(tmp_path.glob(f"**/{REVISION}/*"))) < 3:
            time.sleep(0.01)
        for process in (fetch(), first):
            assert process.communicate()[0].decode().split() == sorted(FILES)
        hub.shutdown()
    assert [hub.requests.count(("GET", name)) for name in FILES] == [1] * len(FILES)
