"""A few layers of the published Mamba hybrids and of Qwen3-Next agree with transformers.

transformers' Nemotron-H takes 43 GiB at once, so nothing else should be using the GPU.
"""

import pytest
import torch
from layouts import TEXT_ONLY, write_in_layout
from oracle import Oracle
from random_checkpoint import random_model
from recipes import RECIPES, quantised_oracle
from replies import PAGE_TOKENS, ask, ask_together, completion, random_ids, serve
from variants import VARIANTS, published_config

pytestmark = pytest.mark.xdist_group("hybrid-shapes")

SHAPES = {
    "nemotron-h": {
        "hidden_size": 4096,
        "intermediate_size": 21504,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "mamba_num_heads": 128,
        "n_groups": 8,
    },
    "jamba": {"hidden_size": 2560, "intermediate_size": 8192, "num_attention_heads": 20},
    "granite-moe": {
        "hidden_size": 1536,
        "intermediate_size": 512,
        "shared_intermediate_size": 1024,
        "num_attention_heads": 12,
        "num_key_value_heads": 4,
        "num_local_experts": 64,
        "mamba_n_heads": 48,
    },
    "awq-next": {
        "hidden_size": 2048,
        "num_attention_heads": 16,
        "num_key_value_heads": 2,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 32,
        "mlp_only_layers": [0, 1, 2],
        "num_experts": 512,
        "num_experts_per_tok": 10,
        "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512,
    },
}


@pytest.mark.parametrize("name", SHAPES)
def test_two_turns_and_a_batch_agree(name, device, tmp_path, report):
    if device != "cuda":
        pytest.skip("transformers needs a GPU at these sizes")
    if name in RECIPES:
        oracle = quantised_oracle(name, tmp_path, device, **SHAPES[name])
    else:
        model = random_model(published_config(VARIANTS[name]) | SHAPES[name], device)
        oracle = Oracle(write_in_layout(model, TEXT_ONLY, tmp_path), model)
    for model in (oracle.fp32, oracle.bf16):
        model.config._experts_implementation = "eager"
    with serve(oracle.folder, device) as server:
        first = ask(server, completion(random_ids(1500, seed=1), 60))
        second = ask(server, completion(first.all_ids + random_ids(40, seed=2), 60))
        crowd = [completion(random_ids(2 + i, seed=10 + i), 30, seed=i) for i in range(24)]
        batch = ask_together(server, crowd)[::8]
    assert len(first.all_ids) - second.cached_tokens <= PAGE_TOKENS
    assert "kept as BF16" not in server.log
    with torch.backends.cudnn.flags(enabled=False):  # Its convolutions round to TF32.
        report(f"two turns: {oracle.assert_parity([first, second])}")
        report(f"batch: {oracle.assert_parity(batch)}")
