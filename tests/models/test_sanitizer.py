"""compute-sanitizer finds no bad memory access while the server works on the GPU."""

import shlex
import shutil
import signal
from pathlib import Path

import psutil
import pytest
from replies import MODEL_NAME, ask, ask_together, completion, random_ids, rank_pid
from server import SLUICE, Server


@pytest.fixture
def sanitized_sluice(device, tmp_path):
    if device != "cuda" or not shutil.which("compute-sanitizer"):
        pytest.skip("this needs --device cuda, and compute-sanitizer on the PATH")
    memcheck = "compute-sanitizer --tool memcheck --target-processes all --print-limit 10"
    script = tmp_path / "sluice"
    script.write_text(f'#!/bin/sh\nexec {memcheck} {shlex.quote(str(SLUICE))} "$@"\n')
    script.chmod(0o755)
    return script


def work(server):
    """Chunked prefill, a cache hit, every sampling option, and a batch that is preempted."""
    prompt = random_ids(330, seed=0)
    ask(server, completion(prompt, 4, echo=True, temperature=0))
    assert ask(server, completion(prompt, 4)).cached_tokens > 0
    filters = {"top_k": 20, "top_p": 0.9, "min_p": 0.02}
    penalties = {"repetition_penalty": 1.1, "frequency_penalty": 0.1, "logit_bias": {"511": 2}}
    options = [{}, filters, penalties]
    ask_together(
        server, [completion(random_ids(1 + 5 * i, i), 30 + i, **options[i % 3]) for i in range(12)]
    )


def test_serving_is_clean_under_memcheck(sanitized_sluice, tiny_model):
    flags = ["--device", "cuda", "--served-model-name", MODEL_NAME, "--kv-cache-tokens", 512]
    flags += ["--max-prefill-length", 150, "--max-running-requests", 16]
    with Server(tiny_model, *flags, executable=sanitized_sluice) as server:
        rank = psutil.Process(rank_pid(server))
        supervisor = rank.parent()
        try:
            assert "sanitizer-collection" in Path(f"/proc/{rank.pid}/maps").read_text()
            work(server)
            assert rank_pid(server) == rank.pid, server.log
        finally:
            # The sanitizer sums up only when its program ends before it does.
            supervisor.send_signal(signal.SIGINT)
            server.process.wait(60)
    assert "ERROR SUMMARY: 0 errors" in server.log, server.log
