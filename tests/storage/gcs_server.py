"""As much of Google Cloud Storage's JSON API as pyarrow's own client needs, on loopback."""

import itertools
import json
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlsplit


@contextmanager
def gcs_bucket():
    """Yields an empty bucket's address, and a function that gives each write's name and time.

    The server is another process, since pyarrow holds the GIL during some requests.
    """
    with tempfile.NamedTemporaryFile("r") as log:
        command = [sys.executable, "-S", "-P", __file__, log.name]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
            try:
                endpoint = f"endpoint_override=127.0.0.1:{int(server.stdout.readline())}"
                address = f"gs://anonymous@b?scheme=http&{endpoint}&retry_limit_seconds=5"
                yield address, lambda: list(map(json.loads, log))
            finally:
                server.kill()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query, body = dict(parse_qsl(url.query)), self._body()
        parts = [unquote(part) for part in url.path.partition("/b/b/o")[2].split("/")[1:]]
        if self.command == "PUT":
            return self._reply(self._store(query["name"], body))
        if query.get("uploadType") == "resumable":
            name = quote(query.get("name") or json.loads(body)["name"], "")
            return self._reply({}, Location=f"http://{self.headers['Host']}/upload?name={name}")
        if not parts:
            return self._reply(self._list(query.get("prefix", ""), query))
        found, content = self.server.objects.get(parts[0], (None, None))
        if not found or query.get("generation", found["generation"]) != found["generation"]:
            return self._reply({"error": {"code": 404, "message": "No such object"}}, 404)
        if self.command == "DELETE":
            self.server.objects.pop(parts[0], None)
        if "rewriteTo" in parts:
            return self._reply({"done": True, "resource": self._store(parts[-1], content)})
        return self._reply(content if query.get("alt") == "media" else found)

    do_POST = do_PUT = do_DELETE = do_GET

    def _list(self, prefix, query):
        """With a delimiter, deeper objects appear only as `prefixes`."""
        items, prefixes = [], set()
        for name, (found, _) in sorted(self.server.objects.copy().items()):
            if name.startswith(prefix):
                first, slash, _ = name.removeprefix(prefix).partition("/")
                if slash and "delimiter" in query:
                    prefixes.add(f"{prefix}{first}/")
                else:
                    items.append(found)
        return {"items": items, "prefixes": sorted(prefixes)}

    def _store(self, name, content):
        found = {"bucket": "b", "name": name, "size": str(len(content))}
        found["generation"] = str(next(self.server.generations))
        found["timeCreated"] = datetime.now(UTC).isoformat()
        self.server.objects[name] = found, content
        self.server.log.write(json.dumps([name, time.monotonic()]) + "\n")
        return found

    def _body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def _reply(self, value, status=200, **headers):
        content = value if isinstance(value, bytes) else json.dumps(value).encode()
        self.send_response(status)
        for name, text in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.objects, server.generations = {}, itertools.count(1)
        server.log = Path(sys.argv[1]).open("a", buffering=1)  # noqa: SIM115
        print(server.server_port, flush=True)
        server.serve_forever()
