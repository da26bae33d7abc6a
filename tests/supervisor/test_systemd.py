"""What a unit of Type=notify hears, on a socket that stands for systemd's."""

import socket

import pytest
from lifecycle import PATIENCE
from process_tree import children, kill


@pytest.fixture
def systemd(temporary):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(str(temporary / "notify"))
        listener.settimeout(PATIENCE)
        yield listener


def hear_until(systemd, beginning):
    heard = [systemd.recv(4096).decode()]
    while not heard[-1].startswith(beginning):
        heard.append(systemd.recv(4096).decode())
    return heard


def test_it_hears_of_the_load_readiness_restarts_and_the_drain(start, systemd):
    server = start("--drain-timeout", 100, env={"NOTIFY_SOCKET": systemd.getsockname()})
    loading = hear_until(systemd, "READY=1")
    assert any(line.startswith("STATUS=loading weights") for line in loading)
    assert "EXTEND_TIMEOUT_USEC=300000000" in loading
    assert loading[-2] == f"STATUS=Serving tiny at {server.url}"
    assert "Ready in" in server.log

    kill(server, "tokenizer")
    assert hear_until(systemd, "STATUS=Serving")[0] == "STATUS=Restarting a worker"

    server.process.terminate()
    stopping = hear_until(systemd, "EXTEND_TIMEOUT_USEC")
    assert stopping[-2:] == ["STOPPING=1", "EXTEND_TIMEOUT_USEC=130000000"]
    assert server.process.wait(PATIENCE) == 0


def test_the_supervisor_alone_feeds_the_watchdog(start, systemd):
    env = {"NOTIFY_SOCKET": systemd.getsockname(), "WATCHDOG_USEC": "300000"}
    server = start(env=env)
    hear_until(systemd, "READY=1")
    for worker in children(server):
        assert "TMPDIR" in worker.environ() and not env.keys() & worker.environ().keys()
    assert [systemd.recv(4096) for _ in range(3)] == [b"WATCHDOG=1"] * 3
