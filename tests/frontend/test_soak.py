"""Good clients among bad ones leave every block free, and the processes no larger.

SLUICE_SOAK_SECONDS=600 is the long version.
"""

import os
import random
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from replies import serve
from sanitizers import SANITIZERS

from .stage import CHAT, Connection, http_request, read_metrics, wait_for

SECONDS = float(os.environ.get("SLUICE_SOAK_SECONDS", "6"))
CLIENTS = 8
PAUSE = 0.2  # Between one client's requests, on average.
# Allocators take memory in steps, and the request log fills up. In the long version, this is what a
# leak of about 140 bytes a request would come to.
MAX_GROWTH = 2 << 20


def request(rng, **fields):
    text = "".join(rng.choices("abcdefgh ", k=rng.randrange(1, 200)))
    messages = [{"role": "user", "content": text}]
    path, body = rng.choice(
        [
            (CHAT, {"messages": messages, "n": rng.randrange(1, 3)}),
            ("/v1/completions", {"prompt": text}),
            ("/v1/messages", {"messages": messages}),
            ("/v1/responses", {"input": text, "max_output_tokens": 24, "store": False}),
            ("/generate", {"prompt": text}),
        ]
    )
    return http_request(path, body | {"max_tokens": 24, "stream": rng.random() < 0.5} | fields)


def good(connection, rng):
    connection.sendall(request(rng))
    with connection.response() as response:
        assert response.status == 200 and b'"error":{' not in response.read()


def leaves(connection, rng):
    connection.sendall(request(rng, max_tokens=1000, max_output_tokens=1000, ignore_eos=True))
    time.sleep(rng.random() * 0.02)


def leaves_halfway_through_asking(connection, rng):
    whole = request(rng)
    connection.sendall(whole[: rng.randrange(len(whole))])


def bad(connection, rng):
    too_long = "x" * 9000
    mistakes = [
        request(rng, temperature="hot"),
        http_request(CHAT, b'{"messages": ['),
        http_request(CHAT, {"messages": [{"role": "user", "content": too_long}]}),
        http_request("/v1/completions", {"prompt": [10**6]}),
        http_request(f"/{rng.random()}"),
        b"NOT HTTP\r\n\r\n",
    ]
    connection.sendall(rng.choice(mistakes))
    assert connection.reply()[0] in (400, 404)


def reads_slowly(connection, rng):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
    scored = {"logprobs": 20, "max_tokens": 100, "ignore_eos": True, "stream": True}
    with connection.ask("/v1/completions", {"prompt": "a"} | scored).response() as response:
        for _ in range(rng.randrange(10)):
            assert response.read(100)
            time.sleep(0.05)


def keep_asking(port, seed, seconds):
    rng, counts, deadline = random.Random(seed), Counter(), time.monotonic() + seconds
    kinds = [good, leaves, good, bad, reads_slowly, good, leaves_halfway_through_asking, bad]
    while time.monotonic() < deadline or counts.total() < len(kinds):
        kind = kinds[(seed + counts.total()) % len(kinds)]
        with Connection("127.0.0.1", port) as connection:
            kind(connection, rng)
        counts[kind.__name__] += 1
        time.sleep(rng.random() * 2 * PAUSE)
    return counts


def soak(server, phase, seconds):
    with ThreadPoolExecutor(CLIENTS) as pool:
        seeds = range(phase * CLIENTS, (phase + 1) * CLIENTS)
        clients = [pool.submit(keep_asking, server.port, seed, seconds) for seed in seeds]
    counts = sum((client.result() for client in clients), Counter())
    idle = ["requests_open", "requests_running", "requests_waiting"]
    idle += ['cache_running_blocks{pool="kv"}']
    wait_for(
        lambda: not any(map(read_metrics(server.port).__getitem__, [f"sluice_{n}" for n in idle]))
    )
    return counts


def resident_bytes(pid):
    """Without pages of files, which the kernel maps and drops as it likes."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0]) << 10


def num_descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


def pids(server):
    workers = server.wait_until_healthy()["workers"]
    return {"supervisor": server.process.pid} | {w["role"]: w["pid"] for w in workers}


@pytest.mark.timeout(600 + SECONDS)
def test_every_block_is_free_and_memory_is_flat(agent_model):
    flags = ["--cpu-threads", 1, "--num-tokenizer", 1]
    with serve(agent_model, "cpu", *flags, kv_cache_tokens=2048) as server:
        processes = pids(server)
        soak(server, 0, SECONDS / 5)  # Until the caches are full.
        before = {name: resident_bytes(pid) for name, pid in processes.items()}
        descriptors = num_descriptors(processes["frontend"])
        counts = soak(server, 1, SECONDS * 4 / 5)
        assert pids(server) == processes
        growth = {name: resident_bytes(pid) - before[name] for name, pid in processes.items()}
        print(f"{dict(counts)}; bytes before: {before}; growth: {growth}")
        wait_for(lambda: num_descriptors(processes["frontend"]) <= descriptors)
        if not SANITIZERS:  # They keep freed memory aside.
            assert max(growth.values()) <= MAX_GROWTH
        # Only with every block free does a request of the whole cache fit.
        longest = {"prompt": [1] * 2047, "max_tokens": 1}
        assert server.request("/v1/completions", longest)[0] == 200
