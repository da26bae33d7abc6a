"""The tensors of Llama, Mistral, Qwen2 and Qwen3."""

import torch
from synth_weights import Config, Tensors, linear, mlp, normal, plain


def norm_scales(size: int) -> torch.Tensor:
    return (1 + normal(size, std=0.1)).bfloat16()


def attention(c: Config, quant: Config, at: str) -> Tensors:
    hidden, heads = c["hidden_size"], c["num_attention_heads"]
    dim = c.get("head_dim") or (128 if c["model_type"] == "qwen3" else hidden // heads)
    q, kv = heads * dim, (c.get("num_key_value_heads") or heads) * dim
    tensors = (
        linear(quant, f"{at}.q_proj", q, hidden)
        | linear(quant, f"{at}.k_proj", kv, hidden)
        | linear(quant, f"{at}.v_proj", kv, hidden)
        | linear(quant, f"{at}.o_proj", hidden, q, 0.5)
    )
    if c["model_type"] == "qwen3":
        tensors |= {f"{at}.{name}_norm.weight": norm_scales(dim) for name in "qk"}
    if c["model_type"] == "qwen2":
        return tensors | biases(at, q_proj=q, k_proj=kv, v_proj=kv)
    if c.get("attention_bias"):
        return tensors | biases(at, q_proj=q, k_proj=kv, v_proj=kv, o_proj=hidden)
    return tensors


def biases(at: str, **sizes: int) -> Tensors:
    return {f"{at}.{name}.bias": normal(size, std=0.1).bfloat16() for name, size in sizes.items()}


def layer(c: Config, quant: Config, index: int) -> Tensors:
    at, hidden, inner = f"model.layers.{index}", c["hidden_size"], c["intermediate_size"]
    tensors = {
        f"{at}.{name}.weight": norm_scales(hidden)
        for name in ("input_layernorm", "post_attention_layernorm")
    }
    tensors |= attention(c, quant, f"{at}.self_attn") | mlp(quant, f"{at}.mlp", hidden, inner, 0.4)
    if c.get("mlp_bias"):
        tensors |= biases(f"{at}.mlp", gate_proj=inner, up_proj=inner, down_proj=hidden)
    return tensors


def ends(
    c: Config, quant: Config, embedding: str = "model.embed_tokens", norm: str = "model.norm"
) -> Tensors:
    vocab, hidden = c["vocab_size"], c["hidden_size"]
    tensors = {f"{norm}.weight": norm_scales(hidden)}
    if c.get("tie_word_embeddings"):
        # Scaled as a head: at an embedding's scale, every token would only predict itself.
        return tensors | {f"{embedding}.weight": plain(vocab, hidden)}
    tensors[f"{embedding}.weight"] = normal(vocab, hidden).bfloat16()
    return tensors | linear(quant, "lm_head", vocab, hidden)
