"""The tensors of gpt-oss, with its experts in MXFP4, or without a quantisation in BF16."""

import synth_dense
from synth_weights import Config, Tensors, mxfp4, normal, router

# With this much, a gate or up product now and then reaches the limit of 7.
GATE_UP_GAIN = 2.0
DOWN_GAIN = 0.25

ends = synth_dense.ends


def experts(quant: Config, name: str, shape: tuple[int, int, int], gain: float) -> Tensors:
    count, rows, cols = shape
    bias = {f"{name}_bias": normal(count, rows, std=0.1).bfloat16()}
    if not quant:
        return bias | {name: normal(count, cols, rows, std=gain / cols**0.5).bfloat16()}
    blocks, scales = mxfp4(count, rows, cols, gain)
    return bias | {f"{name}_blocks": blocks, f"{name}_scales": scales}


def layer(c: Config, quant: Config, index: int) -> Tensors:
    at, hidden, inner = f"model.layers.{index}", c["hidden_size"], c["intermediate_size"]
    count = c["num_local_experts"]
    tensors = {
        f"{at}.input_layernorm.weight": synth_dense.norm_scales(hidden),
        f"{at}.post_attention_layernorm.weight": synth_dense.norm_scales(hidden),
        f"{at}.self_attn.sinks": (2 + normal(c["num_attention_heads"])).bfloat16(),
        f"{at}.mlp.router.weight": router(count, hidden),
        f"{at}.mlp.router.bias": normal(count, std=0.1).bfloat16(),
    }
    return (
        tensors
        | synth_dense.attention(c, quant, f"{at}.self_attn")
        | experts(quant, f"{at}.mlp.experts.gate_up_proj", (count, 2 * inner, hidden), GATE_UP_GAIN)
        | experts(quant, f"{at}.mlp.experts.down_proj", (count, hidden, inner), DOWN_GAIN)
    )
