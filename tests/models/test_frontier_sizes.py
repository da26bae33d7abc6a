"""The frontier models at their published sizes: every name and shape, and a few whole layers."""

import itertools
import json
import math
import struct

import pytest
from command import facts, in_bytes, run
from frontier import KDA, frontier_oracle
from replies import ask, ask_together, completion, random_ids, serve
from synth_tokenizer import write_tokenizer
from tiny_llama import END_OF_TEXT

BYTES = {"BF16": 2, "F32": 4, "I64": 8, "I8": 1, "U8": 1, "F8_E4M3": 1, "F8_E8M0": 1}
FILE_TENSORS = 5000
GLM_CONFIG = "zai-org--GLM-5.3-Flash"
LARGE_MACHINE = ["--assume-gpu", "80G", "--assume-ram", "2000G"]


def numbers(ranges):
    """Of a list such as "0-2,4,7-41/2"."""
    for part in ranges.split(","):
        span, _, step = part.partition("/")
        first, _, last = span.partition("-")
        yield from range(int(first), int(last or first) + 1, int(step or 1))


def listed_tensors(path):
    for line in path.read_text().splitlines()[1:]:
        name, layers, experts, dtype, shape, _ = line.split("\t")
        for layer, expert in itertools.product(numbers(layers or "0"), numbers(experts or "0")):
            yield name.format(L=layer, E=expert), dtype, json.loads(shape)


def write_hollow_checkpoint(listing, config, out):
    """Its files have whole headers and their full lengths, but holes in place of the weights."""
    tensors, files = list(listed_tensors(listing)), {}
    for first in range(0, len(tensors), FILE_TENSORS):
        header, end, file = {}, 0, f"model-{first}.safetensors"
        for name, dtype, shape in tensors[first : first + FILE_TENSORS]:
            start, end = end, end + BYTES[dtype] * math.prod(shape)
            header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
        text = json.dumps(header).encode()
        with (out / file).open("wb") as stream:
            stream.write(struct.pack("<Q", len(text)) + text)
            stream.truncate(stream.tell() + end)
        files |= dict.fromkeys(header, file)
    (out / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}, indent=2))
    (out / "config.json").write_text(config.read_text())
    write_tokenizer(out, 1024, END_OF_TEXT)
    return out


@pytest.mark.parametrize(
    ("name", "config", "experts", "drafts"),
    [
        ("deepseek-ai--DeepSeek-V4-Flash-0731", None, 43 * 256, False),
        ("nvidia--GLM-5.3-Flash-NVFP4", GLM_CONFIG, 42 * 288, True),
        ("RedHatAI--GLM-5.3-Flash-NVFP4", GLM_CONFIG, 42 * 288, True),
    ],
)
def test_every_published_tensor_has_its_place(
    name, config, experts, drafts, shared_checkpoints, cpu_only, tmp_path
):
    config = shared_checkpoints / (config or name) / "config.json"
    write_hollow_checkpoint(shared_checkpoints / name / "tensors.tsv", config, tmp_path)
    result = run("check", tmp_path, *LARGE_MACHINE, *(["--speculation", "mtp"] * drafts))
    assert result.returncode == 0, result.stderr
    assert str(experts) in result.stdout and "kept as BF16" not in result.stderr


def test_kimi_is_planned_for_16_ranks_and_refused_on_one(shared_checkpoints, cpu_only, tmp_path):
    folder = shared_checkpoints / "moonshotai--Kimi-K3"
    write_hollow_checkpoint(folder / "tensors.tsv", folder / "config.json", tmp_path)
    result = run("check", tmp_path, "--assume-gpu", "141G", "--tp-size", 16)
    assert result.returncode == 0, result.stderr
    assert 1560e9 / 16 < in_bytes(facts(result, "weights")[0]) < 1.2 * 1560e9 / 16
    result = run("check", tmp_path, *LARGE_MACHINE)
    assert (
        result.returncode != 0
        and "GB for weights even with all it can on the host" in result.stderr
    )


# Few experts and a small vocabulary keep the oracle within one GPU.
LAYERS = {
    "deepseek": {
        "hidden_size": 4096,
        "num_attention_heads": 64,
        "head_dim": 512,
        "qk_rope_head_dim": 64,
        "q_lora_rank": 1024,
        "o_groups": 8,
        "o_lora_rank": 1024,
        "sliding_window": 128,
        "index_n_heads": 64,
        "index_head_dim": 128,
        "index_topk": 512,
        "moe_intermediate_size": 2048,
    },
    "glm-nvidia": {
        "hidden_size": 4096,
        "num_attention_heads": 64,
        "num_key_value_heads": 64,
        "q_lora_rank": 1536,
        "kv_lora_rank": 512,
        "qk_nope_head_dim": 256,
        "v_head_dim": 256,
        "index_head_dim": 128,
        "index_topk": 2048,
        "intermediate_size": 12288,
        "moe_intermediate_size": 2048,
        "linear_attn_config": {"num_heads": 64, "head_dim": 128, "gate_lower_bound": -5.0},
    },
}


@pytest.mark.parametrize("name", LAYERS)
def test_three_layers_of_the_published_size_agree(name, device, tmp_path, report):
    if device != "cuda":
        pytest.skip("transformers needs a GPU at these sizes")
    oracle = frontier_oracle(name, tmp_path, device, num_nextn_predict_layers=0, **LAYERS[name])
    with serve(tmp_path, device, "--activation-dtype", "bf16") as server:
        first = ask(server, completion(random_ids(2500, seed=7), 70))
        second = ask(server, completion(first.all_ids + random_ids(40, seed=8), 60))
        crowd = ask_together(server, [completion(random_ids(20 + i, i), 16) for i in range(12)])
    assert "kept as BF16" not in server.log and second.cached_tokens >= 2560
    report(f"two long turns: {oracle.assert_parity([first, second])}")
    report(f"a batch: {oracle.assert_parity(crowd[::3])}")


# The dense MLP alone is narrower than the published one.
KIMI_LAYERS = {
    "num_hidden_layers": 2,
    "hidden_size": 7168,
    "num_attention_heads": 96,
    "num_key_value_heads": 96,
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "moe_intermediate_size": 3072,
    "routed_expert_hidden_size": 3584,
    "num_experts": 17,
    "linear_attn_config": KDA | {"num_heads": 96, "kda_layers": [1], "use_full_rank_gate": True},
}


def test_two_layers_of_kimis_size_agree(device, tmp_path, report, request):
    """On a CPU, mlx-lm takes two seconds for each token."""
    if not request.config.getoption("--large"):
        pytest.skip("the oracle needs 15 GB of RAM: pass --large")
    oracle = frontier_oracle("kimi", tmp_path, **KIMI_LAYERS)
    with serve(tmp_path, device, "--activation-dtype", "bf16") as server:
        first = ask(server, completion(random_ids(30, seed=7), 6))
        second = ask(server, completion(first.all_ids + random_ids(8, seed=8), 6))
    assert "kept as BF16" not in server.log and second.cached_tokens >= 16
    report(oracle.assert_parity([first, second]))
