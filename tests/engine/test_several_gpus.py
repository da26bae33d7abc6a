"""Layouts over unequal GPUs, each of which is the CPU back end."""

import json
import re

import pytest
from checkpoints import make_oracle
from command import facts, run
from fake_machine import Machine
from mtp import add_mtp
from synth_shapes import SHAPES
from variants import VARIANTS, published_config
from workloads import every_step_size

pytestmark = pytest.mark.usefixtures("cpu_only")

HEADS = {"num_attention_heads": 4, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
CACHES = ("--kv-cache-tokens", 4096, "--max-running-requests", 20, "--state-cache-size", 44)


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path)
    machine.install_module()
    return machine


def folder_of(config, tmp_path):
    (folder := tmp_path / "model").mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture
def dense(tmp_path):
    """Twelve layers of 25 MB."""
    sizes = {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 12}
    sizes["mlp_bias"] = False  # Or none could be offloaded.
    return folder_of(published_config(VARIANTS["llama-biases"]) | sizes, tmp_path)


def layers_of(result):
    assert result.returncode == 0, result.stderr
    ranges = re.findall(r"layers (\d+) to (\d+)", "".join(facts(result, "device")))
    return [int(last) + 1 - int(first) for first, last in ranges]


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("qwen3.5", ["--pp-size", 2, "--tp-size", 2, "--speculation", "mtp", "--draft-tokens", 2]),
        ("qwen3-moe-some-dense-layers", ["--pp-size", 3, "--moe-cache-rate", 0.5]),
    ],
)
def test_stages_record_and_pad_their_steps_and_agree(name, flags, machine, tmp_path):
    """Three micro-batches of seven, or two of ten, are padded. So are the stragglers."""
    oracle = make_oracle(name, tmp_path / "model", **(HEADS if "mtp" in flags else {}))
    if "mtp" in flags:
        add_mtp(oracle.fp32, oracle.folder)
    with machine.serve(oracle.folder, *CACHES, *flags) as server:
        oracle.assert_parity([reply for some in every_step_size(server).values() for reply in some])


@pytest.mark.parametrize(
    ("flags", "env", "layers", "reason"),
    [
        ("--gpu 0,1", {}, [6, 6], "NVLink does not join their GPUs"),
        ("--gpu 0,1", {"FAKE_GPU": "nvlink"}, [], "NVLink joins them"),
        ("--gpu 0,1,2", {"FAKE_GPU": "nvlink"}, [4, 4, 4], "it has 4 attention heads"),
        ("--gpu 0,1", {"FAKE_GPU": "nvlink", "FAKE_GPU_1_BYTES": 5 * 10**9}, [4, 8], "unequal"),
        ("--pp-size 2 --gpu-memory 2GB,1GB", {}, [10, 2], ""),
        ("-ts 0,1,2 -sm layer", {}, [4, 8], ""),
        ("-sm layer", {"FAKE_DRIVER_GPUS": 4}, [3, 3, 3, 3], ""),
        ("-sm row", {"FAKE_DRIVER_GPUS": 2}, [], ""),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_flags_and_the_cards_choose_the_layout(flags, env, layers, reason, machine, dense):
    command = ["check", dense, "--dummy-weight", "--max-model-len", 1000, *flags.split()]
    result = machine.run(*command, FAKE_GPU_BYTES=2_700_000_000, **env)
    assert layers_of(result) == layers and reason in result.stderr
    assert layers or "each of 2 ranks" in result.stdout


def test_a_server_divides_by_each_card_and_reports_each(machine, dense):
    flags = ["--dummy-weight", "--gpu", "0,1", "--max-model-len", 256, "--max-running-requests", 1]
    with machine.serve(dense, *flags, "--enforce-eager", FAKE_GPU_1_BYTES=2 * 10**9) as server:
        small, large = server.request("/v1/stats")[1]["ranks"]
        assert server.request("/health")[1]["device"] == "2 stages on Paper GPU"
    assert (small["layers"], large["first_layer"], large["layers"]) == (3, 3, 9)
    for rank, total in [(small, 10**9), (large, 2 * 10**9)]:
        memory = rank["memory"]
        assert memory["weights"] + memory["workspace"] + memory["caches"] <= memory["budget"]
        assert memory["total"] == total


def test_a_model_that_offloads_beside_other_gpus_gets_advice_that_cures_it(machine, dense):
    command = ["check", dense, "--dummy-weight", "--max-model-len", 1000, "-b", 64]
    small = {"FAKE_GPU_BYTES": 700_000_000}
    assert "--pp-size" not in machine.run(*command, **small).stderr
    alone = machine.run(*command, **small, FAKE_DRIVER_GPUS=3)
    assert facts(alone, "verdict")[0].startswith("offloaded")
    refused = machine.run(*command, "--moe-strategy", "fused", **small, FAKE_DRIVER_GPUS=3)
    assert refused.returncode == 1 and "--pp-size 3" in refused.stderr
    advice = re.search(r"add `(.*?)`", alone.stderr)[1]
    cured = machine.run(*command, *advice.split(), **small, FAKE_DRIVER_GPUS=3)
    assert facts(cured, "verdict")[0].startswith("fits on the GPUs"), advice


def test_four_cards_of_16_gb_hold_qwen3_next_and_180000_tokens(tmp_path):
    folder = folder_of(SHAPES["qwen3-next-80b-awq"], tmp_path)
    flags = "--max-model-len 180000 --max-num-seqs 1 --gpu-memory-utilization 0.89 --pp-size 4"
    result = run("check", folder, "--dummy-weight", "--assume-gpu", "16GB", *flags.split())
    assert layers_of(result) == [12] * 4
    assert facts(result, "verdict") == ["fits on the GPUs, with a context of 180000 tokens"]


def test_what_one_stage_lacks_is_said_for_all(dense):
    command = ["check", dense, "--dummy-weight", "--moe-strategy", "fused", "--pp-size"]
    result = run(*command, 2, "--assume-gpu", "8G,1G")
    assert result.returncode == 1 and "but stage 1 (layers 11 to 11) on" in result.stderr
    result = run(*command, 13, "--device", "cpu")
    assert result.returncode == 1 and "its 12 layers make 12 at most" in result.stderr
