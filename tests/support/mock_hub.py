"""A Hugging Face hub on loopback that holds one model, and that misbehaves on request.

Like the real one, it redirects large files to a store at another origin, and small files to
another of its own paths.
"""

import hashlib
import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

import safetensors.numpy

MODEL = "acme/tiny"
WEIGHTS = "model.safetensors"
LARGE = (".safetensors", ".gguf")
INDEX = "model.safetensors.index.json"


@dataclass
class Request:
    method: str
    path: str
    at_store: bool
    authorization: str | None
    range: str | None
    time: float

    @property
    def is_to_the_end(self):
        return not self.range or self.range.endswith("-")


class MockHub:
    def __init__(self, files):
        self.files = dict(files)
        self.revision = "main"
        self.requests = []
        self.redirects = True
        self.honours_ranges = True
        self.token = None  # If set, the files are gated.
        self.is_silent = False
        self.expired_token = None  # Whatever is asked with it is refused, as on the real hub.
        # For a method and the start of a path, the headers of the next 429s.
        self.limits = {}
        self.metadata = {}  # For a file's name, the (ETag, size) to claim.
        # What happens to the next downloads from the store: "cut", "stall", "damage" or a status.
        self.faults = []
        self.released = threading.Event()  # Ends every stall and silence.
        self._servers = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
        self.url = f"http://127.0.0.1:{self._servers[0].server_port}"
        self.store_url = f"http://localhost:{self._servers[1].server_port}"
        for server in self._servers:
            server.hub = self
            server.is_store = server is self._servers[1]
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.released.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()

    @property
    def commit(self):
        return hashlib.sha1(repr([self.describe(name) for name in self.files]).encode()).hexdigest()

    def describe(self, name):
        data = self.files[name]
        if name.endswith(LARGE):
            etag = hashlib.sha256(data).hexdigest()
        else:
            etag = hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()
        return self.metadata.get(name, (etag, len(data)))

    def downloads(self):
        """The requests that fetched weights, and not only a header."""
        return [r for r in self.requests if r.at_store and r.method == "GET" and r.is_to_the_end]


def shard(hub):
    tensors = safetensors.numpy.load(hub.files.pop(WEIGHTS))
    weight_map = {name: f"model {i % 2}.safetensors" for i, name in enumerate(tensors)}
    for file in set(weight_map.values()):
        part = {name: tensors[name] for name in tensors if weight_map[name] == file}
        hub.files[file] = safetensors.numpy.save(part)
    hub.files[INDEX] = json.dumps({"weight_map": weight_map}).encode()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        hub = self.server.hub
        path = urlsplit(self.path).path
        headers = self.headers["Authorization"], self.headers["Range"]
        self.record = Request(self.command, path, self.server.is_store, *headers, time.monotonic())
        hub.requests.append(self.record)
        asked = f"{self.command} {path}"
        limits = [left for start, left in hub.limits.items() if left and asked.startswith(start)]
        with suppress(ConnectionError):
            if hub.is_silent:
                hub.released.wait()
            elif limits:
                self.reply(429, limits[0].pop(0))
            elif self.headers["Authorization"] == f"Bearer {hub.expired_token}":
                self.reply(401, {"X-Error-Message": "User Access Token is expired"})
            elif path.startswith("/content/"):
                self.send_file(hub, unquote(path.removeprefix("/content/")))
            elif path.startswith(f"/api/models/{MODEL}/revision/"):
                self.send_listing(hub, unquote(path.split("/")[-1]))
            elif path.startswith(f"/{MODEL}/resolve/"):
                self.resolve(hub, unquote(path.split("/", 5)[5]))
            else:
                self.reply(401, {"X-Error-Code": "RepoNotFound"})

    do_HEAD = do_GET

    def reply(self, status, headers, body=b""):
        self.send_response_only(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def send_listing(self, hub, revision):
        if revision not in (hub.revision, hub.commit):
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        siblings = [{"rfilename": name} for name in hub.files]
        listing = {"id": MODEL, "sha": hub.commit, "siblings": siblings}
        self.reply(200, {}, json.dumps(listing).encode())

    def resolve(self, hub, name):
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            return self.reply(401, {"X-Error-Code": "GatedRepo"})
        if name not in hub.files:
            return self.reply(404, {"X-Error-Code": "EntryNotFound"})
        if not hub.redirects:
            return self.send_file(hub, name)
        etag, size = hub.describe(name)
        headers = {"X-Repo-Commit": hub.commit, "X-Linked-Etag": f'"{etag}"'}
        if name.endswith(LARGE):
            location = f"{hub.store_url}/content/{quote(name)}?signature=1"
            self.reply(302, {**headers, "X-Linked-Size": size, "Location": location}, b"Found")
        else:
            self.reply(307, {**headers, "Location": f"/content/{quote(name)}"}, b"Moved")

    def send_file(self, hub, name):
        data, status = hub.files[name], 200
        headers = {"ETag": f'W/"{hub.describe(name)[0]}"', "X-Repo-Commit": hub.commit}
        if self.server.is_store:
            headers = {"ETag": '"the-stores-own"'}
        if self.headers["Range"] and hub.honours_ranges:
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            first, last = int(first), int(last or len(data) - 1)
            headers["Content-Range"] = f"bytes {first}-{last}/{len(data)}"
            data, status = data[first : last + 1], 206
        headers["Content-Length"] = len(data)

        is_download = self.server.is_store and self.record.is_to_the_end
        fault = hub.faults.pop(0) if is_download and hub.faults else None
        if isinstance(fault, int):
            return self.reply(fault, {}, b"Try later")
        if fault == "damage":
            data = data[:-1] + bytes([data[-1] ^ 1])
        self.reply(status, headers, data[: len(data) // 2] if fault in ("cut", "stall") else data)
        if fault == "stall":
            hub.released.wait()
