"""Find, kill and try out the workers of a server whose model is named tiny."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
from lifecycle import PATIENCE, wait_for
from server import SLUICE

ROLES = ["frontend", "tokenizer", "scheduler"]


def pids(server):
    """Of the first worker in each role."""
    workers = server.wait_until_healthy()["workers"]
    return {worker["role"]: worker["pid"] for worker in workers if worker["index"] == 0}


def children(server):
    return psutil.Process(server.process.pid).children()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def kill(server, role):
    """Returns once the supervisor has seen the death."""
    pid = pids(server)[role]
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not psutil.pid_exists(pid))
    return pid


def complete(server, prompt="Once upon a time", max_tokens=8):
    body = {"model": "tiny", "prompt": prompt, "max_tokens": max_tokens, "temperature": 0}
    status, reply = server.request("/v1/completions", {**body, "ignore_eos": True}, PATIENCE)
    assert status == 200, reply
    assert reply["usage"]["completion_tokens"] == max_tokens
    return reply["choices"][0]["text"]


def open_request_and_drain(server, pool, *arguments):
    """Holds the scheduler still, so that the request cannot end before the signal arrives."""
    scheduler = psutil.Process(pids(server)["scheduler"])
    scheduler.suspend()
    reply = pool.submit(complete, server, *arguments)
    wait_for(lambda: server.request("/health")[1]["open_requests"] == 1)
    server.process.terminate()
    wait_for(lambda: server.request("/health")[1]["status"] == "draining")
    return reply, scheduler


def ranks(server, restarts=0):
    """The ranks' processes, once they are ready after that many restarts."""

    def found():
        workers = [
            w for w in server.wait_until_healthy(PATIENCE)["workers"] if w["role"] == "scheduler"
        ]
        return all(worker["restarts"] == restarts for worker in workers) and workers

    return [psutil.Process(worker["pid"]) for worker in wait_for(found)]


def write_other_build(path):
    """Copies the executable with a changed build id. Returns the true id and the changed one."""
    ours = subprocess.check_output([SLUICE, "--version"], text=True).split()[1]
    other = ours[:-12] + "0123456789ab"
    copy = Path(shutil.copy(SLUICE, path))
    copy.write_bytes(copy.read_bytes().replace(ours.encode(), other.encode()))
    return ours, other
