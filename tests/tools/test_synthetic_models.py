"""The benchmarks' models with random weights load, and give finite scores."""

import asyncio
import json
import math
import subprocess
import sys

import gguf
import pytest
import serve_bench
import synth_checkpoint
from gguf_mixes import KINDS, random_blocks
from replies import ask, completion, random_ids, serve
from seeing import TEXT_MODELS, TOWER
from server import ROOT, Server

SIZES = {"hidden_size": 256, "intermediate_size": 256, "moe_intermediate_size": 256}
SIZES |= {"shared_expert_intermediate_size": 256, "full_attention_interval": 4, "vocab_size": 512}
SIZES |= {"linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4}
SIZES |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
ROPE = {"rope_theta": 1e7, "partial_rotary_factor": 0.25, "mrope_section": [11, 11, 10]}
PATCHES = {"patch_size": 16, "temporal_patch_size": 2, "spatial_merge_size": 2}


def write_config(family, folder):
    text = TEXT_MODELS[family] | SIZES | {"rope_parameters": ROPE}
    tower = TOWER | PATCHES | {"out_hidden_size": 256}
    ids = {"vision_start_token_id": 300, "vision_end_token_id": 301, "image_token_id": 302}
    config = {"model_type": family, "text_config": text, "vision_config": tower} | ids
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def test_the_image_case_runs_on_a_synthetic_checkpoint(tmp_path, cpu_only):
    synth_checkpoint.main(str(write_config("qwen3_5_moe", tmp_path)), tmp_path / "model")
    flags = ["--served-model-name", "bench", "--device", "cpu", "--image-max-tokens", 64]
    with Server(tmp_path / "model", *flags, "--max-model-len", 512) as server:
        assert asyncio.run(serve_bench.measure(server.port, ["image"]))["image_ms"] > 0
        assert server.request("/v1/requests")[1]["entries"][0]["prompt_tokens"] > 100


@pytest.mark.parametrize("name", KINDS)
def test_random_blocks_have_the_wanted_deviation(name):
    kind = gguf.GGMLQuantizationType[name]
    assert KINDS[name][:3] == (kind, *gguf.GGML_QUANT_SIZES[kind])
    weights = gguf.dequantize(random_blocks(name, 0.01, 500), kind)
    assert weights.std() == pytest.approx(0.01, rel=0.05) and abs(weights.mean()) < 0.002


@pytest.mark.parametrize("family", ["qwen3_5", "qwen3_5_moe"])
def test_a_synthetic_gguf_file_is_served(family, tmp_path, cpu_only):
    script, file = ROOT / "tools" / "bench" / "synth_gguf.py", tmp_path / "model.gguf"
    command = [sys.executable, script, write_config(family, tmp_path), file, "--mix=UD-Q4_K_XL"]
    subprocess.run(command, check=True)
    with serve(file, "cpu") as server:
        reply = ask(server, completion(random_ids(40, seed=0), 1, echo=True))
    assert "warning" not in server.log
    # Logits of deviation 1 make a token about as likely as any other.
    mean = sum(score.logprob for score in reply.scores) / len(reply.scores)
    assert mean == pytest.approx(-math.log(512), abs=1)
