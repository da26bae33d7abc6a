"""Files from llama.cpp's converter and quantiser agree with transformers on their weights."""

from statistics import median

import llama_cpp
import pytest
from draft_probe import assert_same_drafts
from gguf_oracle import converted, copies_to_convert, dequantised, oracle_of, types_in
from mtp import add_mtp
from oracle import Oracle
from random_checkpoint import random_model, save_checkpoint
from replies import ask, ask_together, completion, random_ids, serve
from variants import VARIANTS, published_config

# The converter reorders value heads only if there are several key heads with several each.
DELTA_NET = {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
DELTA_NET |= {"num_attention_heads": 2, "linear_num_key_heads": 4, "linear_num_value_heads": 8}
WHOLE_BLOCKS = {"moe_intermediate_size": 256, "shared_expert_intermediate_size": 256}
NO_MAMBA = {"layer_types": ["attention"] * 3, "position_embedding_type": "rope"}
# A variant, what changes in its config, and the quantiser's recipe.
CASES = {
    "llama": ("llama3-untied", {"num_hidden_layers": 3, "intermediate_size": 512}, "Q4_K_M"),
    "llama-biases": ("llama-biases", {}, "Q5_K_M"),
    "llama-linear-rope": ("llama-linear-rope", {}, "Q4_1"),
    "mistral": ("mistral-no-window", {}, "BF16"),
    "qwen2": ("qwen2-tuned-yarn", {}, "Q3_K_M"),
    "qwen3": ("qwen3-wide-heads", {}, "IQ4_XS"),
    "qwen3-moe": ("qwen3-moe", {}, "Q4_K_M"),
    "qwen3-next": ("qwen3-next", DELTA_NET | {"mlp_only_layers": [], "num_experts": 10}, "Q4_K_M"),
    "qwen3.5": ("qwen3.5", DELTA_NET, "Q4_K_M"),
    "qwen3.5-moe": ("qwen3.5-moe", DELTA_NET | WHOLE_BLOCKS | {"num_experts": 10}, "Q8_0"),
    "gpt-oss": ("gpt-oss", {}, "MXFP4_MOE"),
    "granite": ("granite", {}, "Q6_K"),
    "granite-moe": ("granite-moe", {}, "Q4_0"),
    "granite-without-mamba": ("granite", NO_MAMBA, "Q5_0"),
    "nemotron-h": ("nemotron-h", {"rms_norm_eps": 1e-5}, "Q4_K_M"),
    "jamba": ("jamba", {}, "Q2_K"),
    "jamba-moe": ("jamba-moe", {"mamba_dt_rank": 32}, "Q5_1"),
    "gemma4": ("gemma4", {}, "Q4_K_M"),
    "gemma4-moe": ("gemma4-moe", {}, "F16"),
}
WITH_MTP = ["qwen3.5", "qwen3.5-moe", "qwen3-next"]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    llama_cpp.source()
    root, copies = tmp_path_factory.mktemp("gguf"), []
    for name, (variant, changes, _) in CASES.items():
        config = published_config(VARIANTS[variant]) | changes
        model = random_model(config)
        save_checkpoint(model, root / name)
        if name in WITH_MTP:
            add_mtp(model, root / name)
            config |= {"mtp_num_hidden_layers": 1}
        copies += copies_to_convert(root / name, config)
    llama_cpp.convert(*copies)
    return root


def quantised(folders, name):
    file = folders / f"{name}.gguf"
    return (
        file
        if file.exists()
        else llama_cpp.quantise(converted(folders / name), file, CASES[name][2])
    )


def workload(server):
    prompt = ask(server, completion(random_ids(170, seed=1), 12, echo=True))
    return [prompt, *ask_together(server, [completion(random_ids(3, seed=i), 8) for i in range(4)])]


@pytest.mark.parametrize("name", CASES)
def test_a_quantised_file_agrees(folders, name, device, report):
    file = quantised(folders, name)
    with serve(file, device) as server:
        replies = workload(server)
    assert "warning" not in server.log
    report(oracle_of(folders / name, file).assert_parity(replies))


@pytest.mark.parametrize("name", ["llama", "qwen3.5", "gpt-oss"])
def test_an_unquantised_file_agrees(folders, name, device, report):
    with serve(converted(folders / name), device) as server:
        report(Oracle(folders / name).assert_parity(workload(server)))


@pytest.mark.parametrize("name", ["qwen3-moe", "gpt-oss"])
def test_inputs_in_8_bits_move_the_scores_a_little(folders, name, cpu_only):
    scores = []
    for activations in ("auto", "bf16"):
        with serve(quantised(folders, name), "cpu", "--activation-dtype", activations) as server:
            reply = ask(server, completion(random_ids(100, seed=3), 1, echo=True))
        scores.append([score.logprob for score in reply.scores[:-1]])
    assert 1e-4 < median(abs(a - b) for a, b in zip(*scores, strict=True)) < 0.1


def test_the_smallest_types_agree_in_one_file(folders, device, tmp_path, report):
    plain = converted(folders / "llama")
    kinds = {"attn_q": "IQ2_XXS", "attn_k": "IQ2_XS", "attn_v": "IQ2_S", "attn_output": "IQ3_S"}
    kinds |= {"ffn_gate": "IQ3_XXS", "ffn_up": "IQ4_NL", "ffn_down": "Q2_K"}
    flags = [word for item in kinds.items() for word in ("--tensor-type", "=".join(item))]
    flags += ["--imatrix", llama_cpp.write_even_importance(plain, tmp_path / "importance")]
    file = llama_cpp.quantise(plain, tmp_path / "mixed.gguf", "Q3_K_S", *flags)
    assert types_in(file) > set(kinds.values())
    with serve(file, device) as server:
        report(oracle_of(folders / "llama", file).assert_parity(workload(server)))


def test_a_shared_expert_with_more_bits_than_the_others_agrees(folders, device, tmp_path, report):
    kinds = ["shexp=Q8_0", "ffn_down_exps=Q5_K", "attn_=Q8_0", "ssm_=Q8_0"]
    flags = [word for kind in kinds for word in ("--tensor-type", kind)]
    plain = converted(folders / "qwen3.5-moe")
    file = llama_cpp.quantise(plain, tmp_path / "mixed.gguf", "Q4_K_S", *flags)
    assert types_in(file) > {"Q4_K", "Q5_K", "Q8_0"}
    with serve(file, device) as server:
        replies = workload(server)
    oracle = Oracle(dequantised(folders / "qwen3.5-moe", file, tmp_path / "plain"))
    report(oracle.assert_parity(replies))


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("qwen3.5", ["--tp-size", 2]),
        ("gpt-oss", ["--tp-size", 2]),
        ("llama", ["--pp-size", 3]),
        ("qwen3.5", ["--pp-size", 2]),
        ("qwen3-moe", ["--moe-strategy", "offload", "--moe-cache-size", 12]),
        ("qwen3-moe", ["--moe-strategy", "cpu", "--moe-cache-size", 12]),
    ],
)
def test_ranks_and_the_expert_cache_agree(folders, name, flags, device, tmp_path, report):
    file = quantised(folders, name)
    shares_gpu = device == "cuda" and flags[0].endswith("p-size")
    gpus = ["--gpu", ",".join("0" * flags[1])] if shares_gpu else []
    with serve(file, device, *flags, *gpus) as server:
        replies = workload(server)
    report(Oracle(dequantised(folders / name, file, tmp_path / "plain")).assert_parity(replies))


@pytest.mark.parametrize("name", WITH_MTP)
def test_the_mtp_block_drafts_as_it_does_from_safetensors(folders, name, cpu_only):
    assert_same_drafts(converted(folders / name), folders / name)
