"""The tensors of Qwen3-Next and the Qwen3.5 family, without the vision tower and the MTP head."""

from synth_weights import Config, Tensors, linear, mlp, normal, plain, router


def root(c: Config) -> str:
    return "model" if c["model_type"] == "qwen3_next" else "model.language_model"


def attention(c: Config, quant: Config, at: str) -> Tensors:
    hidden, dim = c["hidden_size"], c["head_dim"]
    q, kv = c["num_attention_heads"] * dim, c["num_key_value_heads"] * dim
    return (
        linear(quant, f"{at}.q_proj", 2 * q, hidden)
        | linear(quant, f"{at}.k_proj", kv, hidden)
        | linear(quant, f"{at}.v_proj", kv, hidden)
        | linear(quant, f"{at}.o_proj", hidden, q, 0.5)
        | {f"{at}.{n}_norm.weight": normal(dim, std=0.1).bfloat16() for n in "qk"}
    )


def delta_net(c: Config, quant: Config, at: str) -> Tensors:
    hidden, heads = c["hidden_size"], c["linear_num_value_heads"]
    value = heads * c["linear_value_head_dim"]
    qkv = 2 * c["linear_num_key_heads"] * c["linear_key_head_dim"] + value
    inputs, gates = {"qkv": qkv, "z": value}, {"a": heads, "b": heads}
    if c["model_type"] == "qwen3_next":
        inputs, gates = {"qkvz": qkv + value}, {"ba": 2 * heads}
    tensors: Tensors = {}
    for name, rows in inputs.items():
        tensors |= linear(quant, f"{at}.in_proj_{name}", rows, hidden)
    return (
        tensors
        | linear(quant, f"{at}.out_proj", hidden, value, 0.4)
        | {f"{at}.in_proj_{name}.weight": plain(rows, hidden) for name, rows in gates.items()}
        | {
            f"{at}.conv1d.weight": normal(qkv, 1, c["linear_conv_kernel_dim"], std=0.5).bfloat16(),
            f"{at}.A_log": (normal(heads) - 1).bfloat16(),
            f"{at}.dt_bias": normal(heads).bfloat16(),
            f"{at}.norm.weight": (1 + normal(c["linear_value_head_dim"], std=0.1)).bfloat16(),
        }
    )


def mixture(c: Config, quant: Config, at: str) -> Tensors:
    hidden, experts = c["hidden_size"], c["num_experts"]
    tensors = {
        f"{at}.gate.weight": router(experts, hidden),
        f"{at}.shared_expert_gate.weight": plain(1, hidden),
    } | mlp(quant, f"{at}.shared_expert", hidden, c["shared_expert_intermediate_size"], 0.4)
    for expert in range(experts):
        tensors |= mlp(quant, f"{at}.experts.{expert}", hidden, c["moe_intermediate_size"], 0.8)
    return tensors


def is_full_attention(c: Config, index: int) -> bool:
    if "layer_types" in c:
        return bool(c["layer_types"][index] == "full_attention")
    return bool((index + 1) % c["full_attention_interval"] == 0)


def layer(c: Config, quant: Config, index: int) -> Tensors:
    at, hidden = f"{root(c)}.layers.{index}", c["hidden_size"]
    tensors = {
        f"{at}.{name}.weight": normal(hidden, std=0.1).bfloat16()
        for name in ("input_layernorm", "post_attention_layernorm")
    }
    if is_full_attention(c, index):
        tensors |= attention(c, quant, f"{at}.self_attn")
    else:
        tensors |= delta_net(c, quant, f"{at}.linear_attn")
    if c.get("num_experts"):
        return tensors | mixture(c, quant, f"{at}.mlp")
    return tensors | mlp(quant, f"{at}.mlp", hidden, c["intermediate_size"], 0.4)


def ends(c: Config, quant: Config) -> Tensors:
    vocab, hidden = c["vocab_size"], c["hidden_size"]
    return linear(quant, "lm_head", vocab, hidden) | {
        f"{root(c)}.embed_tokens.weight": normal(vocab, hidden).bfloat16(),
        f"{root(c)}.norm.weight": normal(hidden, std=0.1).bfloat16(),
    }
