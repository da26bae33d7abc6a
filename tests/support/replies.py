"""Ask a server for completions, and read token ids and log-probabilities out of its replies."""

import http.client
import json
import random
import re
from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from server import Server

MODEL_NAME = "test"
NUM_TOP = 5
PAGE_TOKENS = 16
FP32_DEVICE = re.compile(r"(CPU \(.*\)|Paper GPU): weights")  # In the log's memory plan.
Body = dict[str, Any]


@dataclass(frozen=True)
class Score:
    """What the server said about one position of prompt and reply together."""

    position: int
    logprob: float
    top: dict[str, float]  # By the token's text.


@dataclass(frozen=True)
class Reply:
    prompt_ids: list[int]
    token_ids: list[int]
    text: str
    finish_reason: str
    cached_tokens: int
    scores: list[Score]
    in_fp32: bool = False  # Whether the server rounded nothing but its keys and values.

    @property
    def all_ids(self) -> list[int]:
        return self.prompt_ids + self.token_ids


def serve(model: Path, device: str, *flags: str | int, kv_cache_tokens: int = 8192) -> Server:
    """Its caches have fixed sizes, so that many servers fit on one GPU. Unless the flags say
    otherwise the CPU rounds no input, so that it can be held to FP32's bound."""
    if device == "cpu" and "--activation-dtype" not in flags:
        flags = ("--activation-dtype", "bf16", *flags)
    sizes = ["--kv-cache-tokens", str(kv_cache_tokens), "--state-cache-size", "96"]
    return Server(model, "--served-model-name", MODEL_NAME, "--device", device, *sizes, *flags)


def rank_flags(ranks: str, device: str) -> list[str | int]:
    """For a number of ranks. With an "e" they have whole experts. They share the first GPU."""
    size = int(ranks.removesuffix("e"))
    gpus = ["--gpu", ",".join("0" * size)] if device == "cuda" else []
    return ["--tp-size", size, *gpus, *(["--enable-expert-parallel"] * ranks.endswith("e"))]


def stage_flags(layout: str, device: str) -> list[str | int]:
    """For a pipeline: "3" stages, stages with shares "1,3" of the layers, or "2x2" ranks, where the
    second is as in rank_flags. They share the first GPU."""
    shares, _, ranks = layout.partition("x")
    stages = shares.count(",") + 1 if "," in shares else int(shares)
    split = ["--tensor-split", shares] if "," in shares else []
    size = stages * int(ranks.removesuffix("e") or 1)
    gpus = ["--gpu", ",".join("0" * size)] if device == "cuda" else []
    return ["--pp-size", stages, *split, *rank_flags(ranks or "1", "cpu"), *gpus]


def preemptions(server: Server) -> int:
    return int(server.request("/health")[1]["load"]["preemptions"])


def rank_pid(server: Server) -> int:
    workers = server.request("/health")[1]["workers"]
    return next(int(worker["pid"]) for worker in workers if worker["role"] == "scheduler")


def random_ids(length: int, seed: int) -> list[int]:
    """Ids that every random checkpoint has."""
    return random.Random(seed).choices(range(512), k=length)


def completion(prompt: str | list[int], max_tokens: int, **options: Any) -> Body:
    """A request for exactly `max_tokens` tokens, with their log-probabilities."""
    scored = {"ignore_eos": True, "logprobs": NUM_TOP, "seed": 0}
    return {"prompt": prompt, "max_tokens": max_tokens} | scored | options


def chat(messages: list[dict[str, str]], max_tokens: int, **options: Any) -> Body:
    scored = {"logprobs": True, "top_logprobs": NUM_TOP, "seed": 0}
    return {"messages": messages, "max_tokens": max_tokens} | scored | options


def ask(server: Server, body: Body) -> Reply:
    return ask_together(server, [body])[0]


def ask_together(server: Server, bodies: Iterable[Body]) -> list[Reply]:
    """Sends every request before it reads a reply, so they overlap however fast the model is."""
    port = server.port
    in_fp32 = bool(FP32_DEVICE.search(server.log)) and "kept as BF16" not in server.log
    with ExitStack() as stack:
        sent = []
        for body in bodies:
            connection = stack.enter_context(closing(http.client.HTTPConnection("127.0.0.1", port)))
            path = "/v1/chat/completions" if "messages" in body else "/v1/completions"
            data = json.dumps({"model": MODEL_NAME, "return_token_ids": True} | body).encode()
            connection.request("POST", path, data, {"Content-Type": "application/json"})
            sent.append((body, connection))
        replies = []
        for body, connection in sent:
            response = connection.getresponse()
            answer = json.load(response)
            assert response.status == 200, f"{answer}\n{server.log}"
            replies.append(replace(parse_reply(body, answer), in_fp32=in_fp32))
        return replies


def parse_reply(body: Body, answer: Body) -> Reply:
    (choice,) = answer["choices"]
    prompt_ids = choice.get("prompt_token_ids") or answer["prompt_token_ids"]
    token_ids, usage = choice["token_ids"], answer["usage"]
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (len(prompt_ids), len(token_ids))

    scores = []
    if body.get("logprobs"):
        scores = parse_scores(choice["logprobs"], 0 if body.get("echo") else len(prompt_ids))
        first = 1 if body.get("echo") else len(prompt_ids)
        expected = range(first, len(prompt_ids) + len(token_ids))
        assert [score.position for score in scores] == list(expected)
    if message := choice.get("message"):
        text = (message.get("reasoning_content") or "") + (message["content"] or "")
    else:
        text = choice["text"]
    cached_tokens = usage["prompt_tokens_details"]["cached_tokens"]
    return Reply(prompt_ids, token_ids, text, choice["finish_reason"], cached_tokens, scores)


def parse_scores(logprobs: Body, start: int) -> list[Score]:
    if "content" in logprobs:
        pairs = [
            (entry["logprob"], {top["token"]: top["logprob"] for top in entry["top_logprobs"]})
            for entry in logprobs["content"]
        ]
    else:
        pairs = list(zip(logprobs["token_logprobs"], logprobs["top_logprobs"], strict=True))
    return [
        Score(position, logprob, top)
        for position, (logprob, top) in enumerate(pairs, start)
        if logprob is not None
    ]
