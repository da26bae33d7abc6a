#!/usr/bin/env python3
"""How many tokens a second the frontend and one tokenizer worker stream, with no model to wait for.

This process is both the rank and the clients. As the rank, it gives every chat one token a step. It
starts a step once the clients have read all but `--ahead` steps, so the frontend cannot gain by
sending many tokens in one write. Only tokens that a client has read count. Prints one JSON object.
"""

import argparse
import itertools
import json
import os
import select
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from server import ROOT
from tokenizers import Tokenizer

sys.path.append(str(ROOT / "tests" / "frontend"))
from stage import CHAT, HELLO, PATIENCE, Stage, encode


def word_ids(model: Path) -> list[int]:
    """Tokens that no parser holds back, so that each is one event."""
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    texts = tokenizer.decode_batch([[id_] for id_ in range(tokenizer.get_vocab_size())])
    return [id_ for id_, text in enumerate(texts) if text.removeprefix(" ").isalpha()]


def make_steps(request_ids: list[int], words: list[int]) -> Iterator[bytes]:
    """The rank's messages, made beforehand."""
    tokens = itertools.cycle(words)
    steps = [
        [{"request_id": id_, "token_ids": [next(tokens)]} for id_ in request_ids] for _ in range(64)
    ]
    return itertools.cycle([encode("ToTokenizer", output={"sequences": step}) for step in steps])


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Traffic:
    def __init__(self, stage: Stage, connections: int, ahead: int, words: list[int]) -> None:
        self._stage, self._window, self._width = stage, ahead * connections, connections
        self._poller = select.epoll()
        self._unread = 0
        request_ids = []
        for _ in range(connections):
            connection = stage.ask(CHAT, {"messages": HELLO, "stream": True, "ignore_eos": True})
            request_ids.append(stage.poll_submit(PATIENCE).request_id)
            if not connection.recv(1 << 16).startswith(b"HTTP/1.1 200"):
                raise RuntimeError("a stream was refused")
            self._poller.register(connection, select.EPOLLIN)
        self._steps = make_steps(request_ids, words)

    def run(self, seconds: float) -> int:
        """Returns the tokens that the clients read."""
        total, deadline = 0, time.perf_counter() + seconds
        while time.perf_counter() < deadline:
            while self._unread <= self._window:
                self._stage.send("tokenizer0", next(self._steps))
                self._unread += self._width
            ready = self._poller.poll(PATIENCE)
            received = [os.read(fd, 1 << 16) for fd, _ in ready]
            if not received or not all(received):
                raise RuntimeError("a stream stopped")
            count = b"".join(received).count(b'"content":')
            self._unread -= count
            total += count
        return total


def measure(stage: Stage, traffic: Traffic, seconds: float) -> dict[str, Any]:
    pids = {name: process.pid for name, process in stage.processes.items()}
    before = {name: cpu_seconds(pid) for name, pid in pids.items()}
    start = time.perf_counter()
    tokens = traffic.run(seconds)
    elapsed = time.perf_counter() - start
    used = {name: cpu_seconds(pid) - before[name] for name, pid in pids.items()}
    return {
        "tokens_per_second": round(tokens / elapsed),
        "tokens_per_cpu_second": round(tokens / sum(used.values())),
        "cpu_microseconds_per_token": {name: round(used[name] / tokens * 1e6, 2) for name in used},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a folder with a tokenizer and a chat template")
    parser.add_argument("--connections", type=int, default=256)
    parser.add_argument("--ahead", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    words = word_ids(options.model)
    with Stage(model=options.model, max_open_requests=options.connections) as stage:
        stage.become_ready(
            limits=dict.fromkeys(["vocab_size", "max_context", "max_model_len"], 1 << 20)
        )
        traffic = Traffic(stage, options.connections, options.ahead, words)
        traffic.run(1)
        result = measure(stage, traffic, options.seconds)
        stage.frontend.kill()  # Before it logs the end of every stream.
    setting = {"connections": options.connections, "ahead": options.ahead}
    print(json.dumps(setting | {"cores": len(os.sched_getaffinity(0))} | result))


if __name__ == "__main__":
    main()
