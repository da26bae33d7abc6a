"""A model whose layers are divided among stages agrees with transformers."""

import os
import re
import signal
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from checkpoints import make_oracle
from frontier import RELEASES, frontier_oracle
from lifecycle import wait_for
from mtp import add_mtp
from offloading import exercise, pools, rebuild, settle
from random_checkpoint import write_random_checkpoint
from replies import ask, ask_together, completion, preemptions, random_ids, serve, stage_flags
from variants import VARIANTS, published_config

HEADS = {"num_attention_heads": 4, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
SIZES = {
    "qwen3.5": HEADS,
    "qwen3.5-moe": HEADS,
    "llama3-tied": {"num_hidden_layers": 5},
    "gemma4-moe": {
        "num_hidden_layers": 4,
        "layer_types": ["sliding_attention"] * 3 + ["full_attention"],
    },
    "deepseek": {"num_hidden_layers": 4, "compress_ratios": [0, 4, 128, 4, 0]},
}
# The first stages of the hybrid have no attention, and those of Gemma only windows.
KINDS = {
    "dense": "llama3-tied",
    "hybrid": "qwen3.5-moe",
    "windowed": "gemma4-moe",
    "latent": "deepseek",
}
LAYOUTS = ["2", "1,2,1", "4", "3,1x2"]
# The tokens that each turn adds to the prompt.
TURNS = [190, 5, 41, 1, 16, 70, 9, 33, 2, 20]
FEW = ["--max-running-requests", 8]
OFFLOAD = ["--moe-cache-rate", 0.4, "--moe-cpu-threads", 1]


@pytest.fixture(scope="module")
def oracles(tmp_path_factory):
    @cache
    def make(name):
        build = frontier_oracle if name in RELEASES else make_oracle
        oracle = build(name, tmp_path_factory.mktemp(name), **SIZES.get(name, {}))
        if name == "qwen3.5":
            add_mtp(oracle.fp32, oracle.folder)
        return oracle

    return make


def stats(server):
    return server.request("/v1/stats")[1]


def converse(server, turns=TURNS):
    history, replies = [], []
    for turn, added in enumerate(turns):
        reply = ask(server, completion(history + random_ids(added, seed=turn), 6))
        assert len(history) - 128 <= reply.cached_tokens <= len(history)
        history = reply.all_ids
        replies.append(reply)
    return replies


def crowd(count=5, tokens=8, **options):
    return [completion(random_ids(1 + 9 * i, i), tokens, seed=i, **options) for i in range(count)]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", KINDS)
def test_ten_cached_turns_agree(oracles, kind, layout, device, report):
    oracle = oracles(KINDS[kind])
    flags = [*stage_flags(layout, device), *FEW, "--max-prefill-length", 148]
    with serve(oracle.folder, device, *flags) as server:
        replies = converse(server) + ask_together(server, crowd(echo=True))[-2:]
        layers = [rank["layers"] for rank in stats(server)["ranks"]]
    assert layout != "3,1x2" or layers[0] == layers[1] > layers[2] == layers[3] == 1
    report(oracle.assert_parity(replies))


@pytest.mark.parametrize(
    ("name", "layout", "flags"),
    [
        ("nemotron-h", "5", []),  # Some stages keep nothing of a sequence.
        ("granite-moe", "3", []),
        ("jamba-moe", "3", []),
        ("mxfp4", "2x2e", []),
        ("awq-next", "2", []),
        ("qwen3-moe-some-dense-layers", "4", OFFLOAD),  # Only the second stage has experts.
        ("glm-nvidia", "3", [*OFFLOAD, "--speculation", "mtp", "--draft-tokens", 2]),
        ("deepseek", "2", ["--speculation", "mtp", "--draft-tokens", 3]),
        ("kimi", "3", []),  # Its blocks of layers end at a stage's edge, and inside one.
        ("kimi", "1,2x2", []),
    ],
    ids=lambda value: "" if isinstance(value, list) else value,
)
def test_the_other_families_agree(oracles, name, layout, flags, device, report):
    oracle = oracles(name)
    with serve(oracle.folder, device, *stage_flags(layout, device), *FEW, *flags) as server:
        replies = converse(server, TURNS[:3]) + ask_together(server, crowd())[-1:]
        settle(server)
        assert "mtp" not in flags or stats(server)["speculation"]["drafted"] > 10
    report(oracle.assert_parity(replies))


@pytest.mark.parametrize("strategy", ["offload", "cpu"])
def test_each_stage_has_its_own_expert_cache(oracles, strategy, device, report):
    oracle = oracles("qwen3.5-moe")
    flags = [*stage_flags("1,3", device), *OFFLOAD, "--moe-strategy", strategy]
    with serve(oracle.folder, device, *flags, "--max-running-requests", 24) as server:
        replies, _ = exercise(server, seed=1)
        wanted = pools(server)["experts"]["min"] + 3
        assert rebuild(server, moe_cache_size=wanted)["experts"]["size"] == wanted
        replies.append(ask(server, completion(random_ids(30, seed=5), 8)))
        settle(server)
        all_stats = stats(server)
        metrics = urllib.request.urlopen(f"{server.url}/metrics").read().decode()
    small, large = (rank["experts"] for rank in all_stats["ranks"])
    assert large["total"] == 3 * small["total"] and small["slots"] + large["slots"] == wanted
    assert min(small["misses"], large["misses"]) > 0
    assert small["hits"] + large["hits"] == all_stats["experts"]["hits"]
    assert len(all_stats["experts"]["layers"]) == 4
    assert f'sluice_rank_expert_slots{{rank="1"}} {large["slots"]}\n' in metrics
    report(oracle.assert_parity(replies))


def test_prefixes_come_back_from_the_host_and_outlast_preemption(oracles, device, report):
    oracle = oracles("qwen3.5")
    flags = [*stage_flags("3,1", device), *FEW, "--host-cache", "100MB"]
    with serve(oracle.folder, device, *flags, kv_cache_tokens=400) as server:
        first = ask(server, completion(random_ids(200, seed=1), 8))
        ask(server, completion(random_ids(399, seed=2), 1))
        again = ask(server, completion(first.all_ids + random_ids(9, seed=3), 8))
        wait_for(lambda: stats(server)["host_cache"]["restored_tokens"] >= 192)
        squeezed = ask_together(server, crowd(6, 90))
        wait_for(lambda: preemptions(server) > 0)
    assert again.cached_tokens >= 192
    report(oracle.assert_parity([again, *squeezed[-2:]]))


@pytest.mark.parametrize(("drafter", "layout"), [("mtp", "2x2"), ("lookup", "3")])
def test_drafts_masks_and_penalties_change_no_token(oracles, drafter, layout, device):
    """Few letters are left, so that drafts are often right."""
    pattern = "(a{5}[bc]a{2}d){4}"
    few = {"logit_bias": {64: 100, 65: 97}, "temperature": 1}
    bodies = [
        completion(random_ids(20, seed=1), 60, **few, frequency_penalty=0.05),
        completion(random_ids(9, seed=2), 60, structured_outputs={"regex": pattern}, **few),
    ]
    bodies[1]["ignore_eos"] = False
    oracle = oracles("qwen3.5")
    flags = [*stage_flags(layout, device), *FEW, "--speculation", drafter, "--draft-tokens", 3]
    with serve(oracle.folder, device, *flags) as server:
        replies = [ask(server, body) for body in bodies] + ask_together(server, bodies * 3)
        settle(server)
        assert stats(server)["speculation"]["accepted"] > 10
    assert all(re.fullmatch(pattern, reply.text) for reply in replies[1::2])
    oracle.assert_parity(replies[:2])
    if device == "cpu":
        with serve(oracle.folder, device, "--speculation", "off") as server:
            alone = [ask(server, body).token_ids for body in bodies]
        assert [reply.token_ids for reply in replies] == alone * 4


def test_killing_any_stage_under_load_loses_no_token(oracles, device):
    oracle, length = oracles("llama3-tied"), 300
    flags = [*stage_flags("3", device), *FEW, "--speculation", "off"]
    with serve(oracle.folder, device, *flags) as server, ThreadPoolExecutor() as threads:
        replies = []
        for stage in range(3):
            workers = server.wait_until_healthy()["workers"]
            pid = [worker["pid"] for worker in workers if worker["role"] == "scheduler"][stage]
            bodies = [completion(random_ids(9, 10 * stage + i), length, seed=i) for i in range(6)]
            pending = threads.submit(ask_together, server, bodies)
            wait_for(lambda: server.request("/health")[1]["load"]["blocks_in_use"] > 12)
            os.kill(pid, signal.SIGKILL)
            assert not pending.done()
            replies += pending.result()
            settle(server)
    assert server.log.count("and all other ranks") == 3
    assert all(len(reply.token_ids) == length for reply in replies)
    oracle.assert_parity(replies[::6])


def test_each_stage_reads_only_its_layers(cpu_only, tmp_path):
    sizes = {"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 4}
    folder = write_random_checkpoint(published_config(VARIANTS["llama-biases"]) | sizes, tmp_path)
    whole = (folder / "model.safetensors").stat().st_size
    with serve(folder, "cpu", *stage_flags("3,1", "cpu")) as server:
        workers = server.request("/health")[1]["workers"]
        counts = [Path(f"/proc/{w['pid']}/io") for w in workers if w["role"] == "scheduler"]
        read = [int(re.search(r"rchar: (\d+)", path.read_text())[1]) for path in counts]
        weights = [rank["memory"]["weights"] for rank in stats(server)["ranks"]]
    assert weights == pytest.approx([0.75 * whole, 0.25 * whole], rel=0.1)
    assert read == pytest.approx(weights, rel=0.2)


@pytest.mark.parametrize("name", ["llama3-tied", "gemma4-moe", "deepseek", "kimi"])
def test_sums_in_bf16_keep_to_the_bound_of_bf16(oracles, name, cpu_only, report):
    """A GPU sums so in every test of several ranks."""
    oracle, body = oracles(name), completion(random_ids(150, seed=1), 20, echo=True)
    with serve(oracle.folder, "cpu", "--tp-size", 2, "--tp-sum-dtype", "bf16") as server:
        reply = ask(server, body)
    report(oracle.assert_parity([replace(reply, in_fp32=False)]))
    exact = oracle.measure([reply], in_fp32=True)
    assert exact.ours.median > 1.1 * exact.yardstick.median
