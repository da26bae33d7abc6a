"""Four layers of the published models agree with transformers, up to 32,000 tokens of context.

That takes a GPU, for transformers too. On the CPU the same steps run on small models.
"""

import gc
import random
import shutil
from contextlib import nullcontext
from functools import partial

import pytest
import torch
from oracle import Errors, logits_before
from recipes import MIXERS, quantised_oracle
from replies import PAGE_TOKENS, ask, ask_together, completion, random_ids, serve
from rounding import fp8_inputs, fp8_kv_cache

# One group, so that only one of the models is on the GPU at a time.
pytestmark = pytest.mark.xdist_group("real-shapes")

COMMON = {"vocab_size": 4096, "linear_num_key_heads": 16, "max_position_embeddings": 262144}
MODELS = {
    "35B-A3B-NVFP4": (
        "modelopt-mixed-moe",
        {
            "hidden_size": 2048,
            "num_attention_heads": 16,
            "num_key_value_heads": 2,
            "linear_num_value_heads": 32,
            "num_experts": 256,
            "num_experts_per_tok": 8,
            "moe_intermediate_size": 512,
            "shared_expert_intermediate_size": 512,
        },
    ),
    "27B-FP8": (
        "qwen-fp8",
        {
            "hidden_size": 5120,
            "intermediate_size": 17408,
            "num_attention_heads": 24,
            "num_key_value_heads": 4,
            "linear_num_value_heads": 48,
        },
    ),
}
LONG_PROMPT = {"cuda": 32000, "cpu": 1200}


@pytest.fixture(scope="module", params=MODELS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def oracle(name, device, tmp_path_factory):
    recipe, sizes = MODELS[name]
    sizes = COMMON | sizes if device == "cuda" else {}
    # Only one layer attends, and it must not drown among the others.
    folder = tmp_path_factory.mktemp("checkpoint")
    oracle = quantised_oracle(recipe, folder, device, attention_gain=4, **sizes)
    for model in (oracle.fp32, oracle.bf16):
        model.config._attn_implementation = "in_blocks"
        model.config._experts_implementation = "eager"
    assert torch.get_float32_matmul_precision() == "highest"
    with torch.backends.cudnn.flags(enabled=False):  # Its convolutions round to TF32.
        yield oracle
    shutil.rmtree(oracle.folder)
    del oracle.fp32, oracle.bf16, model
    gc.collect()
    torch.cuda.empty_cache()


def serve_long(oracle, device, *flags):
    sizes = ["--max-running-requests", 128, "--state-cache-size", 140]
    return serve(oracle.folder, device, *sizes, *flags, kv_cache_tokens=40000)


@pytest.fixture(scope="module")
def server(oracle, device):
    with serve_long(oracle, device) as server:
        assert "kept as BF16" not in server.log
        yield server


def prefill_rounding(name, device, tokens):
    if device != "cuda":
        return nullcontext
    by_tensor = {"modules": MIXERS, "whole_rows": True} if name == "35B-A3B-NVFP4" else {}
    return partial(fp8_inputs, tokens=tokens, **by_tensor)


def test_one_stream_agrees(server, oracle, report):
    report(oracle.assert_parity([ask(server, completion(random_ids(5, seed=0), 150))]))


def test_a_scored_prompt_agrees(name, server, oracle, device, report):
    reply = ask(server, completion(random_ids(300, seed=1), 1, echo=True))
    report(oracle.assert_parity([reply], prefill_rounding(name, device, 300)))


@pytest.mark.parametrize("streams", [8, 24, 100])
def test_a_batch_agrees(server, oracle, report, streams):
    bodies = [completion(random_ids(2, seed=10 + i), 60, seed=i) for i in range(streams)]
    report(oracle.assert_parity(ask_together(server, bodies)[:: streams // 4]))


def passage(length, seed):
    """Of a few tokens of its own. Over many kinds, a long context's values would average out."""
    return random.Random(seed).choices(random_ids(6, seed), k=length)


def two_turns(server, length):
    first = ask(server, completion(passage(length // 2, 2) + passage(length // 2, 5), 100))
    second = ask(server, completion(first.all_ids + random_ids(40, seed=3), 60))
    assert len(first.all_ids) - second.cached_tokens <= PAGE_TOKENS
    return [first, second]


def test_two_turns_in_a_long_context_agree(name, server, oracle, device, report):
    length = LONG_PROMPT[device]
    replies = two_turns(server, length)
    parity = oracle.assert_parity(replies, prefill_rounding(name, device, length))
    report(f"{length} tokens: {parity}")

    # The bound would show it if the server overlooked the first half of the context.
    ids = replies[0].all_ids
    truth, forgetful = (
        logits_before(oracle.fp32, tokens, length).log_softmax(-1)
        for tokens in (ids, passage(length // 2, 4) + ids[length // 2 :])
    )
    assert not Errors.between(forgetful, truth).within_bound_of(parity.yardstick)


def test_a_long_context_without_rounding_agrees_with_the_plain_yardstick(oracle, device, report):
    with serve_long(oracle, device, "--activation-dtype", "bf16") as server:
        report(oracle.assert_parity(two_turns(server, LONG_PROMPT[device] // 4)))


def test_an_fp8_kv_cache_agrees_in_a_long_context(name, oracle, device, report):
    length = LONG_PROMPT[device]
    with serve_long(oracle, device, "--kv-cache-dtype", "fp8") as server:
        replies = two_turns(server, length)
    with prefill_rounding(name, device, length)(oracle.bf16):
        report(f"{length} tokens: {oracle.assert_parity(replies, fp8_kv_cache)}")
