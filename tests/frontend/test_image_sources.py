"""Which hosts and files the server reads an image from."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from pictures import (
    chat_part,
    file_of,
)

from .eyes import SMALL, WHOLE, Eyes, write_eyes_model
from .stage import Stage


class Host(ThreadingHTTPServer):
    """Serves a picture on the loopback, and `/to/URL` redirects."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.asked.append(self.path)
            target = self.path if self.path == "/loop" else self.path.partition("/to/")[2]
            self.send_response(302 if target else 404 if self.path == "/none" else 200)
            if target:
                self.send_header("Location", target)
            self.end_headers()
            with suppress(OSError):
                self.wfile.write(bytes(33 << 20) if self.path == "/huge" else file_of(SMALL))

        def log_message(self, *_):
            pass

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.asked = []
        self.name = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.name}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_eyes_model(tmp_path_factory.mktemp("models") / "seeing")


@pytest.fixture
def eyes(folder):
    with Stage(folder) as stage:
        yield Eyes(stage, folder).load(WHOLE)


@pytest.fixture(scope="module")
def hosts():
    """One that the server may fetch from, and one that it may not."""
    with Host() as listed, Host() as other:
        yield listed, other
        listed.shutdown()
        other.shutdown()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root = tmp_path_factory.mktemp("files")
    for name in ("open/a b.png", "open-not/a.png", "secret.png"):
        (root / name).parent.mkdir(exist_ok=True)
        SMALL.save(root / name)
    (root / "open/link.png").symlink_to(root / "secret.png")
    return root


@pytest.fixture(scope="module")
def open_eyes(folder, hosts, files):
    images = {"hosts": [hosts[0].name], "folder": str(files / "open")}
    with Stage(folder, tokenizer={"images": images}) as stage:
        yield Eyes(stage, folder).load(WHOLE)


def test_no_url_and_no_file_is_read_by_default(eyes, hosts, files):
    for host in hosts:
        host.asked.clear()
        assert "--allowed-media-domains" in eyes.refusal(chat_part(f"{host.url}/a"))
        assert not host.asked
    assert "--allowed-local-media-path" in eyes.refusal(chat_part(f"file://{files}/secret.png"))


def test_only_listed_hosts_are_asked_also_by_redirects(open_eyes, hosts, files):
    listed, other = hosts
    for url in [f"{listed.url}/a", f"{listed.url}/to//a", f"{listed.url}/to/{listed.url}/a"]:
        np.testing.assert_array_equal(open_eyes.tiles(url), [SMALL])
    for url, cause in [
        (f"{other.url}/a", f"is at {other.name}"),
        (f"http://{listed.name}@{other.name}/a", f"is at {other.name}"),
        (f"{listed.url}/to/{other.url}/a", f"redirects to {other.name}"),
        (f"{listed.url}/to/file://{files}/open/a%20b.png", "scheme file"),
        (f"ftp://{listed.name}/a", "scheme ftp"),
        (f"{listed.url}/loop", "more than 5 times"),
        (f"{listed.url}/none", "answers 404"),
        (f"{listed.url}/huge", "larger than the limit"),
    ]:
        assert cause in open_eyes.refusal(chat_part(url))
    assert not other.asked


def test_only_files_in_the_folder_are_read(open_eyes, files):
    np.testing.assert_array_equal(open_eyes.tiles(f"file://{files}/open/a%20b.png"), [SMALL])
    names = ["secret.png", "open/../secret.png", "open/%2e%2e/secret.png", "open/link.png"]
    names += ["open-not/a.png", "open/absent.png", "absent.png", "open"]
    (message,) = {open_eyes.refusal(chat_part(f"file://{files}/{name}")) for name in names}
    assert "--allowed-local-media-path" in message
