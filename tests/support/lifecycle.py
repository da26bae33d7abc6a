"""For tests of how a server starts and ends."""

import time

import pytest
from server import Server

PATIENCE = 60


def wait_for(condition):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"waited {PATIENCE} s in vain")
        time.sleep(0.01)
    return value


def failure_of(server: Server) -> str:
    """Waits for the server to fail, and returns its error message."""
    try:
        assert server.process.wait(PATIENCE) == 1, server.log
    finally:
        server.stop()
    _, found, message = server.log.rpartition("sluice: error: ")
    assert found, server.log
    return message
