#!/usr/bin/env python3
"""Serve a model that is larger than its GPU memory, answer one long prompt, and print JSON.

Give the cap as --flags=--gpu-memory=7G. The GPU's peak is what nvidia-smi reports for the whole
card, sampled every 20 ms from before the start, so nothing else may use it. The host's is the
rank's peak resident size.
"""

import argparse
import asyncio
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import aiohttp
import serve_bench
from bench_model import add_model_options, describe_model, model_folder
from server import Server


@contextmanager
def watch_gpu_memory() -> Iterator[Callable[[], int]]:
    """Yields a function that gives the peak so far, in MiB."""
    query = ["--query-gpu=memory.used", "--format=csv,noheader,nounits", "--id=0", "--loop-ms=20"]
    with (
        tempfile.NamedTemporaryFile() as samples,
        subprocess.Popen(["nvidia-smi", *query], stdout=samples) as watcher,
    ):
        try:
            yield lambda: max(map(int, Path(samples.name).read_text().split()))
        finally:
            watcher.terminate()


def peak_host_bytes(server: Server) -> int:
    workers = server.request("/health")[1]["workers"]
    rank = next(worker["pid"] for worker in workers if worker["role"] == "scheduler")
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{rank}/status").read_text())
    return int(kilobytes) * 1024


async def answer(server: Server, prompt_tokens: int, reply_tokens: int) -> serve_bench.Reply:
    async with aiohttp.ClientSession(server.url, timeout=aiohttp.ClientTimeout()) as http:
        return await serve_bench.chat(http, [serve_bench.say("user", prompt_tokens)], reply_tokens)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompt", type=int, default=32000, help="tokens (default: %(default)s)")
    parser.add_argument("--reply", type=int, default=128, help="tokens (default: %(default)s)")
    add_model_options(parser, default_shapes="qwen3-4b")
    options = parser.parse_args()

    flags = ["--served-model-name", "bench", *options.flags]
    with (
        model_folder(options) as folder,
        watch_gpu_memory() as peak_gpu_mib,
        Server(folder, *flags) as server,
    ):
        ready = time.monotonic() - server.started
        try:
            reply = asyncio.run(answer(server, options.prompt, options.reply))
        finally:
            print(server.log, file=sys.stderr)
        usage = reply.usage
        figures = {
            "model": describe_model(options),
            "ready_s": round(ready, 2),
            "prefill_tok_s": round(usage["prompt_tokens"] / (reply.first - reply.start)),
            "decode_tok_s": round((usage["completion_tokens"] - 1) / (reply.last - reply.first), 1),
            "peak_gpu_mib": peak_gpu_mib(),
            "peak_host_gb": round(peak_host_bytes(server) / 1e9, 1),
            "experts": server.request("/v1/stats")[1]["experts"],
        }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
