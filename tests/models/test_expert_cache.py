"""Wherever the experts live and whoever computes them, replies agree with transformers."""

from functools import cache

import pytest
from checkpoints import make_oracle
from offloading import (
    exercise,
    expert_stats,
    moe_oracle,
    pools,
    rebuild,
    serve_experts,
    tightest_cap,
)
from recipes import quantised_oracle

TOP_K = {"nvfp4": 8, "mxfp4": 4, "fp8": 8, "bf16": 8}
NVFP4_EXPERTS = 96


@pytest.fixture(scope="module")
def oracles(tmp_path_factory):
    return cache(lambda name: moe_oracle(name, tmp_path_factory.mktemp(name)))


@pytest.mark.parametrize(
    ("name", "strategy"),
    [
        ("nvfp4", "auto"),
        *((name, strategy) for name in ("nvfp4", "mxfp4") for strategy in ("offload", "hybrid")),
        *((name, "cpu") for name in TOP_K),
        ("fp8", "hybrid"),
        ("bf16", "offload"),
    ],
)
def test_a_strategy_agrees_from_the_fewest_slots_to_all(oracles, name, strategy, device, report):
    oracle, replies, counts = oracles(name), [], []
    flags = ["--moe-strategy", strategy, "--moe-cache-size", TOP_K[name]]
    with serve_experts(oracle, device, *flags) as server:
        experts = pools(server)["experts"]
        assert experts["size"] == experts["min"] == TOP_K[name]
        # The middle size holds more than two layers, which a prefetch needs.
        for slots in (TOP_K[name], experts["total"] * 5 // 8, experts["total"]):
            assert rebuild(server, moe_cache_size=slots)["experts"]["size"] == slots
            some, counted = exercise(server, seed=slots)
            replies += some
            counts.append(counted)
        stats = expert_stats(server)
    fewest, middle, everything = counts

    assert stats["strategy"] == ("hybrid" if strategy == "auto" else strategy)
    assert fewest["decode"]["misses"] > 2 * fewest["decode"]["hits"]
    assert middle["crowd"]["misses"] > 0 and middle["crowd"]["hits"] > 0
    # The prompt has fetched whatever was still missing.
    assert everything["crowd"]["misses"] < everything["crowd"]["hits"] / 50
    on_demand = middle["prompt"]["fetches"] * experts["bytes"]["step"] // experts["step"]
    assert middle["prompt"]["bytes_fetched"] > on_demand, "nothing was prefetched"
    # The split goes by measured times, so beside a GPU a busy CPU may get nothing.
    if device == "cpu" or strategy in ("offload", "cpu"):
        assert (stats["computed_on_cpu"] == 0) == (strategy == "offload")
    if strategy == "cpu":
        assert fewest["decode"]["computed_on_cpu"] > 2 * fewest["decode"]["fetches"]
    report(f"{stats['cpu_share']:.0%} of misses on the CPU; {oracle.assert_parity(replies)}")


@pytest.mark.parametrize("name", ["awq-next", "granite-moe", "jamba-moe"])
def test_the_other_hybrids_agree_through_the_cache(name, device, tmp_path, report):
    oracle, replies = make_oracle(name, tmp_path), []
    for strategy, missed in (("offload", "fetches"), ("cpu", "computed_on_cpu")):
        flags = ["--moe-strategy", strategy, "--moe-cache-rate", 0.4]
        with serve_experts(oracle, device, *flags) as server:
            some, counts = exercise(server, seed=1)
        assert counts["decode"][missed] > 0 and counts["decode"]["hits"] > 0
        replies += some
    report(oracle.assert_parity(replies))


def test_with_room_and_no_flag_every_expert_is_resident(oracles, device):
    with serve_experts(oracles("nvfp4"), device) as server:
        assert expert_stats(server)["strategy"] == "fused"
        assert pools(server)["experts"]["size"] == NVFP4_EXPERTS


@pytest.mark.parametrize(("name", "pinned"), [("nvfp4", "0"), ("mxfp4", "1500kB")])
def test_the_cpu_computes_the_experts_that_are_not_pinned(oracles, name, pinned, device, report):
    """With this strategy it would compute no others."""
    flags = ["--moe-strategy", "offload", "--moe-cache-rate", "0.25", "--pinned-memory", pinned]
    with serve_experts(oracles(name), device, *flags) as server:
        experts = pools(server)["experts"]
        replies, counts = exercise(server, seed=1)
    assert experts["pinned"] + experts["unpinned"] == experts["total"]
    assert experts["bytes"]["pinned"] <= 1_500_000
    assert "of experts in host memory are pinned" in server.log
    for counted in counts.values():
        assert counted["computed_on_cpu"] > 0 and counted["hits"] > 0
    fetched = sum(counted["fetches"] for counted in counts.values())
    assert (fetched > 0) == (experts["pinned"] > 0) == (pinned != "0")
    report(oracles(name).assert_parity(replies))


@pytest.mark.parametrize(("name", "kilobytes"), [("nvfp4", 2000), ("mxfp4", 100)])
def test_experts_that_the_host_cannot_hold_are_read_from_the_files(
    oracles, name, kilobytes, device, report
):
    """The smaller size holds one expert. More slots are filled from the files too."""
    flags = ["--moe-strategy", "offload", "--moe-cache-rate", "0.25"]
    with serve_experts(oracles(name), device, *flags, "--host-memory", f"{kilobytes}kB") as server:
        experts = pools(server)["experts"]
        replies, counts = exercise(server, seed=1)
        rebuild(server, moe_cache_rate=1)
        later, with_all = exercise(server, seed=2)
    assert experts["bytes"]["pinned"] + experts["bytes"]["unpinned"] <= 1000 * kilobytes
    assert experts["in_file"] > experts["total"] / 2 and experts["unpinned"] == 0
    assert "but host memory has room for" in server.log
    assert all(counted["computed_on_cpu"] > 0 for counted in counts.values())
    assert all(counted["computed_on_cpu"] == 0 for counted in with_all.values())
    report(oracles(name).assert_parity(replies + later))


@pytest.mark.parametrize("parts", [1, 4])
def test_a_dense_model_that_is_too_large_keeps_mlps_on_the_host(parts, device, tmp_path, report):
    # On a GPU the MLPs must outweigh what the pools lose by taking whole chunks. Only a whole
    # number of blocks is cut into parts.
    inner = (8192 if device == "cpu" else 24576) + (128 if parts == 1 else 0)
    sizes = {"num_hidden_layers": 8, "intermediate_size": inner}
    oracle = quantised_oracle("qwen-fp8", tmp_path, **sizes)
    flags = ["--max-prefill-length", 144, "--max-running-requests", 2]
    flags += ["--kv-cache-tokens", 512, "--state-cache-size", 4]
    with serve_experts(oracle, device, *flags, *tightest_cap(oracle, device, *flags)) as server:
        mlps = pools(server)["experts"]
        replies, counts = exercise(server, seed=1)
    assert 0 < mlps["size"] < mlps["total"] == 8 * parts
    assert all(counted["misses"] > 0 for counted in counts.values())
    report(f"{mlps['size']} of {8 * parts} on the device; {oracle.assert_parity(replies)}")
