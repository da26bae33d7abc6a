#!/usr/bin/env python3
"""Time any OpenAI-compatible server on this machine from outside, through streamed chat requests.

    serve_bench.py PORT [CASE ...]

The usual cases are decode, batch8, batch32, batch128, prefill and agent: each figure is the median
of three runs after a warm-up. The long ones are bulk, decode100k, prefill100k, team, wait and back.
They run once, and only if named, so put them after a usual one. The case image runs as a usual one
does, but only if named, and needs Pillow.

Token counts come from the server's usage block. Prompt lengths are exact with the tokenizer of
synth_checkpoint.py. Every run has fresh prompts. Prints one JSON object.
"""

import argparse
import asyncio
import json
import random
import statistics
import string
import sys
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import aiohttp


@dataclass
class Reply:
    start: float
    first: float
    last: float
    usage: dict[str, int]


def noise(length: int) -> str:
    return "".join(random.choices(string.ascii_letters + string.digits, k=length))


def say(role: str, length: int) -> dict[str, str]:
    return {"role": role, "content": noise(length)}


async def chat(http: aiohttp.ClientSession, messages: list[dict[str, Any]], tokens: int) -> Reply:
    body = {
        "model": "bench", "messages": messages, "max_tokens": tokens, "ignore_eos": True,
        "temperature": 1.0, "top_k": 20, "top_p": 0.95,
        "stream": True, "stream_options": {"include_usage": True},
    }  # fmt: skip
    start, arrivals = time.perf_counter(), []
    usage: dict[str, int] = {}
    async with http.post("/v1/chat/completions", json=body) as response:
        if response.status != 200:
            raise SystemExit(f"HTTP {response.status}: {await response.text()}")
        async for line in response.content:
            if not line.startswith(b"data: {"):
                continue
            event = json.loads(line[6:])
            usage = event.get("usage") or usage
            for choice in event.get("choices", []):
                if any(
                    choice["delta"].get(key)
                    for key in ("content", "reasoning_content", "reasoning")
                ):
                    arrivals.append(time.perf_counter())
    if not arrivals or usage.get("completion_tokens", 0) < tokens - 1:
        raise SystemExit(f"asked for {tokens} tokens, got {usage}")
    return Reply(start, arrivals[0], arrivals[-1], usage)


async def decode(http: aiohttp.ClientSession, prompt: int = 512) -> float:
    """Tokens a second for one stream of 512, after the first token."""
    reply = await chat(http, [say("user", prompt)], 512)
    return (reply.usage["completion_tokens"] - 1) / (reply.last - reply.first)


async def batch(
    http: aiohttp.ClientSession, streams: int, prompt: int = 512, tokens: int = 256
) -> float:
    """Output tokens a second over all streams, prefill included."""
    replies = await asyncio.gather(
        *(chat(http, [say("user", prompt)], tokens) for _ in range(streams))
    )
    seconds = max(r.last for r in replies) - min(r.start for r in replies)
    return sum(r.usage["completion_tokens"] for r in replies) / seconds


async def prefill(http: aiohttp.ClientSession, prompt: int = 8000) -> float:
    """Prompt tokens a second, up to the first token."""
    reply = await chat(http, [say("user", prompt)], 4)
    return reply.usage["prompt_tokens"] / (reply.first - reply.start)


async def turn(http: aiohttp.ClientSession, system: int, user: int, others: int) -> float:
    """Milliseconds to the first token of a turn that adds 300 tokens, after other conversations."""
    histories = [[say("system", system), say("user", user)] for _ in range(1 + others)]
    for history in histories:
        await chat(http, history, 16)
    reply = await chat(http, [*histories[0], say("assistant", 100), say("user", 200)], 4)
    return (reply.first - reply.start) * 1000


async def team(http: aiohttp.ClientSession) -> float:
    """Output tokens a second of agents that take turns on long histories, which are cached."""
    agents, turns, tokens = 16, 4, 200
    histories = [[say("system", 8000), say("user", 16_000)] for _ in range(agents)]
    await asyncio.gather(*(chat(http, history, 4) for history in histories))

    async def converse(history: list[dict[str, str]]) -> None:
        for _ in range(turns):
            history += [say("assistant", 200), say("user", 300)]
            await chat(http, history, tokens)

    start = time.perf_counter()
    await asyncio.gather(*map(converse, histories))
    return agents * turns * tokens / (time.perf_counter() - start)


async def wait(http: aiohttp.ClientSession) -> float:
    """Milliseconds to the first token of a short prompt, half a second behind a very long one."""

    async def short() -> Reply:
        await asyncio.sleep(0.5)
        return await chat(http, [say("user", 200)], 4)

    _, reply = await asyncio.gather(chat(http, [say("user", 100_000)], 4), short())
    return (reply.first - reply.start) * 1000


async def image(http: aiohttp.ClientSession) -> float:
    """Milliseconds to the first token about a fresh screenshot of 1920 x 1080."""
    from screenshot import fresh_screenshot

    parts = [
        {"type": "image_url", "image_url": {"url": fresh_screenshot()}},
        {"type": "text", "text": noise(40)},
    ]
    reply = await chat(http, [{"role": "user", "content": parts}], 4)
    return (reply.first - reply.start) * 1000


Cases = dict[str, tuple[str, Callable[[aiohttp.ClientSession], Awaitable[float]]]]
CASES: Cases = {
    "decode": ("tok_s", decode),
    "batch8": ("tok_s", lambda http: batch(http, 8)),
    "batch32": ("tok_s", lambda http: batch(http, 32)),
    "batch128": ("tok_s", lambda http: batch(http, 128)),
    "prefill": ("tok_s", prefill),
    "agent": ("ms", lambda http: turn(http, 12_000, 4000, others=0)),
}
LONG_CASES: Cases = {
    "bulk": ("tok_s", lambda http: batch(http, 200, 1000, 1000)),
    "decode100k": ("tok_s", lambda http: decode(http, 100_000)),
    "prefill100k": ("tok_s", lambda http: prefill(http, 100_000)),
    "team": ("tok_s", team),
    "wait": ("ms", wait),
    "back": ("ms", lambda http: turn(http, 10_000, 30_000, others=3)),
}
ALL_CASES: Cases = CASES | LONG_CASES | {"image": ("ms", image)}


def add_cases(parser: argparse.ArgumentParser) -> None:
    def case(name: str) -> str:
        if name not in ALL_CASES:
            raise argparse.ArgumentTypeError(f"unknown case {name}: choose from {list(ALL_CASES)}")
        return name

    parser.add_argument(
        "cases", nargs="*", type=case, help=f"of {', '.join(ALL_CASES)} (default: the first six)"
    )


async def measure(port: int, names: list[str]) -> dict[str, float]:
    figures = {}
    timeout = aiohttp.ClientTimeout(total=180)
    # llama.cpp closes a connection after a stream without saying so.
    unlimited = aiohttp.TCPConnector(limit=0, force_close=True)
    async with aiohttp.ClientSession(
        f"http://127.0.0.1:{port}", timeout=timeout, connector=unlimited
    ) as http:
        for name in names:
            unit, case = ALL_CASES[name]
            runs = [await case(http) for _ in range(1 if name in LONG_CASES else 4)]
            figures[f"{name}_{unit}"] = round(statistics.median(runs[-3:]), 1)
            print(name, [round(run, 1) for run in runs], file=sys.stderr)
    return figures


if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(ALL_CASES):
        raise SystemExit(__doc__)
    print(json.dumps(asyncio.run(measure(int(sys.argv[1]), sys.argv[2:] or list(CASES)))))
