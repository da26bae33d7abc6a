#!/usr/bin/env python3
"""Run serve_bench.py's cases against Sluice and then against other servers, on the same files.

    race.py --shapes FOLDER --peer 'ft serve --model {model} --port {port} ...' decode prefill
    race.py --shapes qwen3-4b --gguf Q4_K_M --peer 'llama-server -m {model} --port {port} ...'

A peer must serve the model as "bench". It is ready when it has answered a chat of one token, since
some servers are healthy long before that. Prints one JSON object for each server. A peer's has
Sluice's lead in each figure, as a factor.
"""

import argparse
import asyncio
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import serve_bench
from bench_model import add_model_options, describe_model, model_folder
from server import SLUICE


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    serve_bench.add_cases(parser)
    parser.add_argument(
        "--peer",
        action="append",
        required=True,
        help="a command that starts a server, in which {model} and {port} are filled in",
    )
    add_model_options(parser, default_shapes="qwen3-4b")
    return parser.parse_args()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def answers(port: int) -> bool:
    body = {"model": "bench", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/v1/chat/completions",
        json.dumps(body).encode(),
        {"Content-Type": "application/json"},
    )
    with suppress(OSError), urllib.request.urlopen(request, timeout=600):
        return True
    return False


@contextmanager
def running(command: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    """Ends the command's workers too, which would keep their memory from the next server."""
    process = subprocess.Popen(command, stdout=sys.stderr, start_new_session=True)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        time.sleep(2)  # The driver frees a dead process's memory a moment later.


def measure(command: list[str], port: int, cases: list[str]) -> dict[str, float]:
    started = time.monotonic()
    with running(command) as process:
        while not answers(port):
            if process.poll() is not None:
                raise SystemExit(f"{shlex.join(command)} ended with {process.returncode}")
            time.sleep(0.05)
        ready = round(time.monotonic() - started, 1)
        return {"first_reply_s": ready} | asyncio.run(serve_bench.measure(port, cases))


def lead_in(key: str, ours: dict[str, float], theirs: dict[str, float]) -> float:
    return round(ours[key] / theirs[key] if key.endswith("tok_s") else theirs[key] / ours[key], 2)


def main() -> None:
    options = parse_options()
    flags = ["--model", "{model}", "--port", "{port}", "--served-model-name", "bench"]
    templates = [[str(SLUICE), "serve", *flags, *options.flags], *map(shlex.split, options.peer)]
    ours: dict[str, float] = {}
    with model_folder(options) as folder:
        for template in templates:
            port = free_port()
            command = [
                word.replace("{model}", str(folder)).replace("{port}", str(port))
                for word in template
            ]
            setup = {"model": describe_model(options), "command": shlex.join(template)}
            figures = measure(command, port, options.cases or list(serve_bench.CASES))
            lead = {"lead": {key: lead_in(key, ours, figures) for key in ours}} if ours else {}
            print(json.dumps(setup | figures | lead), flush=True)
            ours = ours or {key: figures[key] for key in figures if key != "first_reply_s"}


if __name__ == "__main__":
    main()
