"""The files of deploy/, and the programs that read them."""

import shutil
import socket
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress

import pytest
from server import ROOT

DEPLOY = ROOT / "deploy"
SMALL = ["--device", "cpu", "--cpu-threads", "1", "--kv-cache-tokens", "65536"]


def program(name):
    return shutil.which(name) or shutil.which(name, path="/usr/sbin") or pytest.skip(f"no {name}")


def free_port():
    """The next one is free too, as --dist-init-addr takes both."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as listener, suppress(OSError):
            port = listener.getsockname()[1]
            socket.create_server(("127.0.0.1", port + 1)).close()
            return port


def status_of(url):
    """0 if nothing answers."""
    try:
        with urllib.request.urlopen(url, timeout=60) as response:
            return response.status
    except urllib.error.HTTPError as error:
        return error.code
    except OSError:
        return 0


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
