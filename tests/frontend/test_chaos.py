"""Ranks and tokenizer workers are killed and stopped under 32 streams, and nobody can tell.

SLUICE_CHAOS_FAULTS=100 is the long version.
"""

import json
import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import jsonschema
import pytest
from oracle import Oracle
from replies import NUM_TOP, Reply, parse_scores, random_ids, serve

from .stage import CHAT, COMPLETIONS, Connection, read_metrics, wait_for

FAULTS = int(os.environ.get("SLUICE_CHAOS_FAULTS", "4"))
STREAMS = 32
PATIENCE = 120
CITIES = {"type": "array", "items": {"enum": ["Oslo", "Tromsø"]}, "minItems": 20, "maxItems": 24}
PARAMETERS = {
    "type": "object",
    "properties": {"cities": CITIES},
    "required": ["cities"],
    "additionalProperties": False,
}
TOOL = {"name": "weather", "parameters": PARAMETERS, "strict": True}


@dataclass
class Stream:
    id: str
    body: dict
    raw: bytes  # Parsed only afterwards, so that the clients keep up with the server.


def random_body(rng):
    """A text of a given length, or a tool call that a random model is forced to make."""
    body = {"stream": True, "stream_options": {"include_usage": True}, "return_token_ids": True}
    if rng.random() < 0.7:
        prompt = random_ids(rng.randrange(1, 100), rng.random())
        text = {"prompt": prompt, "max_tokens": rng.randrange(50, 300), "ignore_eos": True}
        return body | text | {"logprobs": NUM_TOP}
    return body | {
        "messages": [{"role": "user", "content": f"Question {rng.random()}"}],
        "tools": [{"type": "function", "function": TOOL}],
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
        "reasoning_effort": "none",
        "parallel_tool_calls": False,
        "logprobs": True,
        "top_logprobs": NUM_TOP,
    }


def keep_streaming(port, client, streams, stopping):
    rng = random.Random(client)
    with Connection("127.0.0.1", port) as connection:
        connection.settimeout(PATIENCE)
        while not stopping.is_set():
            body = random_body(rng)
            with connection.ask(CHAT if "tools" in body else COMPLETIONS, body).response() as reply:
                streams.append(Stream(reply.headers["X-Request-Id"], body, reply.read()))


def strike(server, rng, role, signal_number):
    """Signals one worker, and returns once the server is ready without it."""
    workers = server.wait_until_healthy()["workers"]
    pid = rng.choice([worker["pid"] for worker in workers if worker["role"] == role])
    os.kill(pid, signal_number)

    def is_replaced():
        return all(worker["pid"] != pid for worker in server.wait_until_healthy()["workers"])

    wait_for(is_replaced, PATIENCE)


def wait_for_replies(streams, count):
    goal = len(streams) + count
    wait_for(lambda: len(streams) >= goal, PATIENCE)


def run_under_faults(server):
    rng, streams, stopping = random.Random(0), [], threading.Event()
    kinds = [(r, s) for r in ["scheduler", "tokenizer"] for s in [signal.SIGKILL, signal.SIGSTOP]]
    faults = [kinds[i % len(kinds)] for i in range(FAULTS)]
    rng.shuffle(faults)
    with ThreadPoolExecutor(STREAMS) as pool:
        port = server.port
        clients = [pool.submit(keep_streaming, port, i, streams, stopping) for i in range(STREAMS)]
        try:
            for fault in faults:
                wait_for_replies(streams, rng.randrange(2, 6))
                strike(server, rng, *fault)
            wait_for_replies(streams, 2)
        finally:
            stopping.set()
    for client in clients:
        client.result()
    return streams


def check_call(choices, written):
    pieces = [call for choice in choices for call in choice["delta"].get("tool_calls", [])]
    assert [piece["function"].get("name") for piece in pieces if "id" in piece] == ["weather"]
    arguments = json.loads("".join(piece["function"]["arguments"] for piece in pieces))
    jsonschema.validate(arguments, PARAMETERS)
    assert (
        arguments == json.loads(written[written.index("{") : written.rindex("}") + 1])["arguments"]
    )
    assert choices[-1]["finish_reason"] == "tool_calls"


def check_stream(stream, tokenizer):
    """Holds a stream to be whole, and its text to be that of its tokens. Returns it as a Reply."""
    *events, done = [e[6:] for e in stream.raw.decode().split("\n\n") if e.startswith("data: ")]
    *chunks, last = map(json.loads, events)
    assert done == "[DONE]" and "usage" in last, last
    choices = [chunk["choices"][0] for chunk in chunks]
    prompt_ids = chunks[0].get("prompt_token_ids") or choices[0]["prompt_token_ids"]
    ids = [id_ for choice in choices for id_ in choice["token_ids"]]
    usage = last["usage"]
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (len(prompt_ids), len(ids))
    written = tokenizer.decode(ids, skip_special_tokens=True)
    if "tools" in stream.body:
        check_call(choices, written)
    else:
        assert len(ids) == stream.body["max_tokens"]
        assert "".join(choice["text"] for choice in choices) == written
    scores = []
    for choice in choices:
        if choice["logprobs"]:
            scores += parse_scores(choice["logprobs"], len(prompt_ids) + len(scores))
    assert len(scores) == len(ids)
    return Reply(prompt_ids, ids, written, choices[-1]["finish_reason"], 0, scores)


@pytest.mark.timeout(600 + 30 * FAULTS)
@pytest.mark.parametrize("ranks", [1, 2])
def test_no_request_and_no_token_is_lost(agent_model, ranks):
    flags = ["--num-tokenizer", 2, "--cpu-threads", 1, "--hang-timeout", 3, "--tp-size", ranks]
    with serve(agent_model, "cpu", *flags, kv_cache_tokens=32768) as server:
        streams = run_under_faults(server)
        wait_for(lambda: server.request("/health")[1]["load"]["blocks_in_use"] == 0)
        interruptions = read_metrics(server.port)["sluice_interruptions_total"]

    oracle, log = Oracle(agent_model), server.log
    resumed, calls = [], 0
    for stream in streams:
        reply = check_stream(stream, oracle.tokenizer)
        if f"[{stream.id}] The " in log:
            resumed.append(reply)
            calls += "tools" in stream.body
    assert len(resumed) >= STREAMS / 2 and calls > 0
    parity = oracle.assert_parity(resumed)
    print(
        f"{FAULTS} faults; {len(streams)} replies; {interruptions:.0f} interruptions of "
        f"{len(resumed)} replies, {calls} of them calls; {parity}"
    )
