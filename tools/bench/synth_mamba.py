"""The tensors of Nemotron-H, and of Jamba without experts."""

import synth_dense
from synth_dense import attention, norm_scales
from synth_weights import Config, Tensors, linear, mlp, normal, plain


def convolution(at: str, channels: int) -> Tensors:
    return {
        f"{at}.conv1d.weight": normal(channels, 1, 4, std=0.5).bfloat16(),
        f"{at}.conv1d.bias": normal(channels, std=0.1).bfloat16(),
    }


def mamba1(c: Config, quant: Config, at: str) -> Tensors:
    hidden, rank, state = c["hidden_size"], c["mamba_dt_rank"], c["mamba_d_state"]
    inner = c["mamba_expand"] * hidden
    norms = {"dt": rank, "b": state, "c": state}
    return (
        linear(quant, f"{at}.in_proj", 2 * inner, hidden)
        | linear(quant, f"{at}.out_proj", hidden, inner, 0.4)
        | convolution(at, inner)
        | {f"{at}.{name}_layernorm.weight": norm_scales(size) for name, size in norms.items()}
        | {
            f"{at}.x_proj.weight": plain(rank + 2 * state, inner),
            f"{at}.dt_proj.weight": plain(inner, rank),
            f"{at}.dt_proj.bias": (normal(inner) - 4).bfloat16(),
            f"{at}.A_log": normal(inner, state).bfloat16(),
            f"{at}.D": norm_scales(inner),
        }
    )


def mamba2(c: Config, quant: Config, at: str) -> Tensors:
    hidden, heads = c["hidden_size"], c["mamba_num_heads"]
    inner = heads * c["mamba_head_dim"]
    channels = inner + 2 * c["n_groups"] * c["ssm_state_size"]
    return (
        linear(quant, f"{at}.in_proj", inner + channels + heads, hidden)
        | linear(quant, f"{at}.out_proj", hidden, inner, 0.4)
        | convolution(at, channels)
        | {
            f"{at}.dt_bias": (normal(heads) - 4).bfloat16(),
            f"{at}.A_log": normal(heads).bfloat16(),
            f"{at}.D": norm_scales(heads),
            f"{at}.norm.weight": norm_scales(inner),
        }
    )


def jamba_layer(c: Config, quant: Config, index: int) -> Tensors:
    at, hidden = f"model.layers.{index}", c["hidden_size"]
    if c["num_experts"] > 1:
        raise SystemExit("Jamba's experts are not supported")
    if index % c["attn_layer_period"] == c["attn_layer_offset"]:
        mixer = attention(c, quant, f"{at}.self_attn")
    else:
        mixer = mamba1(c, quant, f"{at}.mamba")
    norms = {f"{at}.{name}_layernorm.weight": norm_scales(hidden) for name in ("input", "pre_ff")}
    return mixer | norms | mlp(quant, f"{at}.feed_forward", hidden, c["intermediate_size"], 0.4)


def layer(c: Config, quant: Config, index: int) -> Tensors:
    if c["model_type"] == "jamba":
        return jamba_layer(c, quant, index)
    at, hidden, inner = f"backbone.layers.{index}", c["hidden_size"], c["intermediate_size"]
    norm = {f"{at}.norm.weight": norm_scales(hidden)}
    kind = c["hybrid_override_pattern"][index]
    if kind != "-":
        return norm | (mamba2 if kind == "M" else attention)(c, quant, f"{at}.mixer")
    up = linear(quant, f"{at}.mixer.up_proj", inner, hidden)
    return norm | up | linear(quant, f"{at}.mixer.down_proj", hidden, inner, 0.4)


def ends(c: Config, quant: Config) -> Tensors:
    names = ("backbone.embeddings", "backbone.norm_f")
    if c["model_type"] == "jamba":
        names = ("model.embed_tokens", "model.final_layernorm")
    return synth_dense.ends(c, quant, *names)
