"""Serve a model through the expert cache, and read what the server says that it did."""

import re
import time
from pathlib import Path
from typing import Any

from checkpoints import make_oracle
from command import facts, in_bytes, run
from oracle import Oracle
from replies import Reply, ask_together, completion, random_ids, serve
from server import Server

COUNTS = ("hits", "misses", "fetches", "computed_on_cpu", "bytes_fetched", "discarded_steps")
# A step of this many tokens prefetches in each of the tests' models.
PREFETCH_TOKENS = 130
LEAST_RATIO = 0.001


def moe_oracle(experts_format: str, out: Path, **sizes: object) -> Oracle:
    """Four layers. The one in NVFP4 is a hybrid with a shared expert, and MXFP4 is gpt-oss."""
    names = {"bf16": "qwen3-moe", "nvfp4": "modelopt-mixed-moe", "fp8": "qwen-fp8-moe"}
    name = names.get(experts_format, experts_format)
    return make_oracle(name, out, **{"num_hidden_layers": 4} | sizes)


def serve_experts(oracle: Oracle, device: str, *flags: str | int) -> Server:
    return serve(oracle.folder, device, "--moe-cpu-threads", 2, *flags)


def tightest_cap(oracle: Oracle, device: str, *flags: str | int, spare: int = 0) -> list[str]:
    """A flag that leaves the model what its refusal says that it needs, and `spare` bytes."""
    check = ["check", oracle.folder, "--device", device, *flags]
    refusal = run(*check, "--gpu-memory", "1kB").stderr
    needs = re.findall(r"[\d.]+ [kMG]?B(?= for weights| of workspace| of cache)", refusal)
    assert len(needs) == 3, refusal
    budget = int(1.01 * sum(map(in_bytes, needs))) + 150_000 + spare  # The figures are rounded.
    if device == "cpu":
        return ["--gpu-memory", f"{budget // 1000}kB"]
    # --gpu-memory allows for a context whose size depends on the GPU's other users.
    total = in_bytes(facts(run(*check), "device")[0].rsplit(" of ", 1)[1])
    return ["--memory-ratio", f"{max(budget / total, LEAST_RATIO):.8f}"]


def pools(server: Server) -> Any:
    status, answer = server.request("/v1/cache/status")
    assert status == 200, f"{answer}\n{server.log}"
    return answer["pools"]


def rebuild(server: Server, **sizes: float) -> Any:
    """Returns the pools as they were when the sizes took effect."""
    status, answer = server.request("/v1/cache/rebuild", sizes)
    assert status == 200, f"{answer}\n{server.log}"
    return answer["pools"]


def expert_stats(server: Server) -> Any:
    status, answer = server.request("/v1/stats")
    assert status == 200, f"{answer}\n{server.log}"
    return answer["experts"]


def settle(server: Server) -> None:
    """Waits for the report of the last step, which may arrive after the reply."""
    deadline, last = time.monotonic() + 60, None
    while (stats := server.request("/v1/stats")[1]) != last or stats["requests"]["running"]:
        assert time.monotonic() < deadline, f"{stats}\n{server.log}"
        last = stats
        time.sleep(0.03)


def counted(server: Server, bodies: list[Any]) -> tuple[list[Reply], dict[str, int]]:
    """The replies, and what they added to the experts' counts."""
    before = expert_stats(server)
    replies = ask_together(server, bodies)
    settle(server)
    after = expert_stats(server)
    return replies, {name: after[name] - before[name] for name in COUNTS}


def exercise(server: Server, seed: int) -> tuple[list[Reply], dict[str, dict[str, int]]]:
    """One stream, a prompt that prefetches, and many streams. Returns some replies to judge, and
    the counts of each of the three."""
    crowd = [completion(random_ids(1 + i % 4, 100 * seed + i), 8 + i, seed=i) for i in range(20)]
    workloads = {
        "decode": [completion(random_ids(1, seed), 32, seed=seed)],
        "prompt": [completion(random_ids(PREFETCH_TOKENS, 1000 + seed), 16)],
        "crowd": crowd,
    }
    replies, counts = [], {}
    for name, bodies in workloads.items():
        some, counts[name] = counted(server, bodies)
        replies += some[::-12]
    return replies, counts
