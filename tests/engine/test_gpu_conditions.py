"""The engine's GPU paths, and the machines that users have, on a GPU that is the CPU back end."""

import json
import re

import pytest
from checkpoints import make_oracle
from fake_machine import Machine
from offloading import counted, expert_stats, moe_oracle, pools, settle
from pictures import picture, say
from replies import ask, chat, completion, random_ids
from seeing import IMAGE_PAD, VISION_START, SeeingOracle, write_seeing_model
from variants import VARIANTS, published_config
from workloads import every_step_size

pytestmark = pytest.mark.usefixtures("cpu_only")

MIB = 2**20
SMALL_CACHES = ("--kv-cache-tokens", 4096, "--max-running-requests", 20, "--state-cache-size", 44)
HALF_CACHED = ("--moe-cache-rate", "0.5", "--moe-cpu-threads", 1, "--max-running-requests", 2)


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.fixture(scope="module")
def moe(tmp_path_factory):
    return moe_oracle("bf16", tmp_path_factory.mktemp("checkpoint"), num_hidden_layers=2)


@pytest.mark.parametrize("name", ["qwen3.5-moe-odd-sizes", "gemma4-moe"])
def test_padded_batches_in_graphs_agree(name, machine, tmp_path):
    oracle = make_oracle(name, tmp_path / "model")
    with machine.serve(oracle.folder, *SMALL_CACHES) as server:
        oracle.assert_parity([reply for some in every_step_size(server).values() for reply in some])


def test_enforce_eager_records_no_graph(machine, moe):
    server = machine.serve(moe.folder, *SMALL_CACHES, FAKE_GPU="eager")
    assert server.process.wait(60) > 0 and "recording a graph failed" in server.log
    server.stop()
    with machine.serve(moe.folder, *SMALL_CACHES, "--enforce-eager", FAKE_GPU="eager") as server:
        moe.assert_parity([ask(server, completion(random_ids(5, seed=0), 40))])


def test_a_quota_of_pinned_memory_moves_the_embedding_and_the_experts(machine, tmp_path):
    """The embedding has 297 MiB and the experts 288, so each quota cuts at another place."""
    sizes = {"vocab_size": 151_936, "hidden_size": 1024, "moe_intermediate_size": 256}
    config = published_config(VARIANTS["qwen3-moe"]) | sizes | {"num_experts": 96}
    (model := tmp_path / "model").mkdir()
    config["architectures"] = ["Qwen3MoeForCausalLM"]
    (model / "config.json").write_text(json.dumps(config))
    flags = ["--dummy-weight", *HALF_CACHED, "--kv-cache-tokens", 64]
    seen, scores = {}, []
    for quota in (256, 448, 1024):
        limits = {"FAKE_GPU_PIN_BYTES": quota * MIB, "FAKE_GPU_BYTES": 4 * 10**9}
        with machine.serve(model, *flags, **limits) as server:
            reply = ask(server, completion(random_ids(20, seed=0), 1, echo=True))
        scores.append([score.logprob for score in reply.scores[:-1]])
        refused = "refuses to pin the embedding", "of experts in host memory are pinned"
        seen[quota] = tuple(message in server.log for message in refused)
    assert seen == {256: (True, True), 448: (False, True), 1024: (False, False)}
    assert all(some == pytest.approx(scores[-1], abs=0.01) for some in scores)


def test_a_tower_on_the_host_borrows_slots_and_gives_them_back(machine, tmp_path):
    oracle = SeeingOracle(write_seeing_model("qwen3_5_moe", tmp_path / "model"))
    image, bias = picture(600, 400), {VISION_START: -100, IMAGE_PAD: -100}
    flags = ["--kv-cache-tokens", 1024, "--max-running-requests", 1, "--speculation", "off"]
    flags += ["--moe-strategy", "offload", "--max-prefill-length", 64, "--gpu-memory", "514M"]

    def slots_after(body):
        replies.append(ask(server, body))
        settle(server)
        return pools(server)["experts"]["size"]

    replies, text = [], completion(random_ids(5, seed=0), 40)
    with machine.serve(oracle.folder, *flags, "--text-model-only") as server:
        blind = slots_after(text)
    with machine.serve(oracle.folder, *flags) as server:
        assert pools(server)["experts"]["size"] < blind  # It has been warmed up.
        assert slots_after(text) == blind
        assert slots_after(chat([say("user", "See:", image)], 10, logit_bias=bias)) < blind
        assert slots_after(text) == blind
    oracle.show([image]).assert_parity([replies[2]])


def test_a_prompt_passes_through_a_mailbox_that_is_smaller_than_its_step(machine, moe):
    """A token takes 2 KiB of the mailbox, and no expert can be pinned."""
    flags = [*HALF_CACHED, "--kv-cache-tokens", 1024]
    with machine.serve(moe.folder, *flags, FAKE_GPU_PIN_BYTES=MIB // 2) as server:
        replies, counts = counted(server, [completion(random_ids(700, seed=0), 20)])
    assert counts["computed_on_cpu"] > 0 and counts["fetches"] == 0
    moe.assert_parity(replies)


def test_a_pool_that_the_driver_refuses_to_grow_costs_slots(machine, moe):
    flags = [*HALF_CACHED, "--kv-cache-tokens", 4096, "--max-prefill-length", 64]
    with machine.serve(moe.folder, *flags) as server:
        planned = pools(server)["experts"]
    workspace = float(re.search(r"workspace ([\d.]+) MB", server.log)[1]) * 10**6
    left = int(workspace + planned["bytes"]["size"])
    with machine.serve(moe.folder, *flags, FAKE_GPU_POOL_BYTES=left) as server:
        replies, _ = counted(server, [completion(random_ids(2000, seed=0), 20)])
        assert 0 < pools(server)["experts"]["size"] < planned["size"] - 4
        assert not any(worker["restarts"] for worker in server.request("/health")[1]["workers"])
    moe.assert_parity(replies)


def test_a_display_gpu_waits_for_the_cpu_in_slices(machine, moe):
    flags = [*HALF_CACHED, "--kv-cache-tokens", 1024, "--pinned-memory", "2MB"]
    with machine.serve(moe.folder, *flags, FAKE_GPU="display") as server:
        replies, _ = counted(server, [completion(random_ids(200, seed=0), 20)])
        assert expert_stats(server)["computed_on_cpu"] > 0
    moe.assert_parity(replies)
