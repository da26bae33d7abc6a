"""Servers that a test may maltreat."""

import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from server import SLUICE, Server


@pytest.fixture
def temporary():
    """The servers' TMPDIR. pytest's own folders have paths too long for a socket."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


@pytest.fixture
def start(tiny_model, temporary):
    servers = []

    def start(*flags, model=tiny_model, executable=SLUICE, tmpdir=temporary, env=None):
        flags = ("--device", "cpu", "--cpu-threads", 2, "--served-model-name", "tiny", *flags)
        env = {"TMPDIR": str(tmpdir), **(env or {})}
        servers.append(Server(model, *flags, executable=executable, env=env))
        return servers[-1]

    yield start
    for server in servers:
        server.process.send_signal(signal.SIGCONT)
        server.stop()


@pytest.fixture
def server(start):
    server = start()
    server.wait_until_healthy()
    return server


@pytest.fixture
def model_copy(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "model")
