"""The tensors of DeepSeek-V4, GLM-5.3 and Kimi-K3 at any size, under their published names."""

import math
import re
import zlib

import torch
from layouts import Tensors
from variants import Config

Shapes = dict[str, tuple[int, ...]]
GLM_ROOT = "model.language_model."
KIMI_ROOT = "language_model.model."
NUMBERED_MLP = ("w1", "w3", "w2")
NAMED_MLP = ("gate_proj", "up_proj", "down_proj")

# The mean and the deviation of vectors and tables. Keys are long, so that attention singles tokens
# out, sinks compete with the best of them, and a KDA's state lasts for dozens of tokens.
SPREADS = {
    r"(kv_norm|attn\.compressor\.norm|[qv]_a_layernorm)\.weight": (1.5, 0.3),
    r"norm\.weight": (1.0, 0.3),
    r"attn_sink": (3.0, 1.0),
    r"dt_bias": (-4.0, 1.5),
    r"A_log": (0.0, 0.3),
    r"gate\.(e_score_correction_)?bias": (0.0, 0.1),
    r"_scale": (1.0, 0.3),
    r"(ape|_base|\.bias)": (0.0, 1.0),
}
# Over 1 / sqrt(fan-in). Routers that weigh their choices alike make a swapped one count for much,
# so the routed experts are small.
GAINS = {
    r"(embed|embed_tokens|head|res_proj)\.weight": 2.0,
    r"\.experts.*(w2|down_proj)\.weight": 0.2,
}


def under(prefix: str, shapes: Shapes) -> Shapes:
    return {prefix + name: shape for name, shape in shapes.items()}


def weights(**shapes: tuple[int, ...]) -> Shapes:
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def mlp(names: tuple[str, str, str], hidden: int, inner: int) -> Shapes:
    return weights(
        **dict(zip(names, [(inner, hidden), (inner, hidden), (hidden, inner)], strict=True))
    )


def experts(count: int, one: Shapes) -> Shapes:
    return {f"experts.{i}.{name}": shape for i in range(count) for name, shape in one.items()}


def connection(prefix: str, hidden: int, mixes: int = 24) -> Shapes:
    shapes: Shapes = {
        "fn": (mixes, 4 * hidden),
        "base": (mixes,),
        "scale": (3 if mixes > 4 else 1,),
    }
    return under(prefix, shapes)


def deepseek_layer(c: Config, ratio: int, hashed: bool) -> Shapes:
    hidden, dim, heads = c["hidden_size"], c["head_dim"], c["num_attention_heads"]
    rank, outputs = c["q_lora_rank"], c["o_groups"] * c["o_lora_rank"]

    def compressor(cols: int) -> Shapes:
        width = 2 * cols if ratio == 4 else cols
        shapes = weights(wkv=(width, hidden), wgate=(width, hidden), norm=(cols,))
        return under("compressor.", shapes | {"ape": (ratio, width)})

    attention = weights(wq_a=(rank, hidden), q_norm=(rank,), wq_b=(heads * dim, rank))
    attention |= weights(wkv=(dim, hidden), kv_norm=(dim,), wo_b=(hidden, outputs))
    attention |= weights(wo_a=(outputs, heads * dim // c["o_groups"])) | {"attn_sink": (heads,)}
    if ratio:
        attention |= compressor(dim)
    if ratio == 4:
        count, size = c["index_n_heads"], c["index_head_dim"]
        indexer = weights(wq_b=(count * size, rank), weights_proj=(count, hidden))
        attention |= under("indexer.", indexer | compressor(size))
    count, one = c["n_routed_experts"], mlp(NUMBERED_MLP, hidden, c["moe_intermediate_size"])
    moe = experts(count, one) | under("shared_experts.", one) | weights(gate=(count, hidden))
    moe |= (
        {"gate.tid2eid": (c["vocab_size"], c["num_experts_per_tok"])}
        if hashed
        else {"gate.bias": (count,)}
    )
    shapes = (
        under("attn.", attention)
        | under("ffn.", moe)
        | weights(attn_norm=(hidden,), ffn_norm=(hidden,))
    )
    return shapes | connection("hc_attn_", hidden) | connection("hc_ffn_", hidden)


def deepseek_shapes(c: Config) -> Shapes:
    hidden, vocabulary = c["hidden_size"], (c["vocab_size"], c["hidden_size"])
    end = weights(norm=(hidden,)) | connection("hc_head_", hidden, 4)
    shapes = weights(embed=vocabulary, head=vocabulary) | end
    for i in range(c["num_hidden_layers"]):
        shapes |= under(
            f"layers.{i}.", deepseek_layer(c, c["compress_ratios"][i], i < c["num_hash_layers"])
        )
    if c["num_nextn_predict_layers"]:
        mtp = weights(
            e_proj=(hidden, hidden), h_proj=(hidden, hidden), enorm=(hidden,), hnorm=(hidden,)
        )
        shapes |= under("mtp.0.", mtp | end | deepseek_layer(c, 0, False))
    return shapes


def kda(c: Config) -> Shapes:
    own, hidden = c["linear_attn_config"], c["hidden_size"]
    heads, dim = own["num_heads"], own["head_dim"]
    width = heads * dim
    shapes = weights(f_a_proj=(dim, hidden), f_b_proj=(width, dim), b_proj=(heads, hidden))
    shapes |= weights(o_norm=(dim,), o_proj=(hidden, width)) | {"dt_bias": (width,)}
    for part in "qkv":
        shapes |= under(part, weights(_proj=(width, hidden), _conv1d=(width, 1, 4)))
    if own.get("use_full_rank_gate"):
        return shapes | weights(g_proj=(width, hidden)) | {"A_log": (dim,)}
    return shapes | weights(g_a_proj=(dim, hidden), g_b_proj=(width, dim)) | {"A_log": (heads,)}


def mla(c: Config) -> Shapes:
    hidden, heads, rank = c["hidden_size"], c["num_attention_heads"], c["q_lora_rank"]
    latent, key, shared = c["kv_lora_rank"], c["qk_nope_head_dim"], c["qk_rope_head_dim"]
    values = heads * c["v_head_dim"]
    shapes = weights(
        q_a_proj=(rank, hidden), q_a_layernorm=(rank,), q_b_proj=(heads * (key + shared), rank)
    )
    shapes |= weights(kv_a_proj_with_mqa=(latent + shared, hidden), kv_a_layernorm=(latent,))
    shapes |= weights(kv_b_proj=(heads * key + values, latent), o_proj=(hidden, values))
    if c.get("mla_use_output_gate"):
        return shapes | weights(g_proj=(values, hidden))
    count, dim = c["index_n_heads"], c["index_head_dim"]
    indexer = weights(wq_b=(count * dim, rank), wk=(dim, hidden), weights_proj=(count, hidden))
    indexer |= {"k_norm.weight": (dim,), "k_norm.bias": (dim,)}
    indexer |= under(
        "index_kpool_compress_", {"ape": (c["index_kpool"], dim), "gate": (dim, hidden)}
    )
    return shapes | under("indexer.", indexer)


def router(count: int, hidden: int) -> Shapes:
    return {"gate.weight": (count, hidden), "gate.e_score_correction_bias": (count,)}


def block(c: Config, linear: bool) -> Shapes:
    norm = (c["hidden_size"],)
    norms = weights(input_layernorm=norm, post_attention_layernorm=norm)
    return norms | under("self_attn.", kda(c) if linear else mla(c))


def glm_shapes(c: Config) -> Shapes:
    hidden, vocabulary = c["hidden_size"], (c["vocab_size"], c["hidden_size"])
    count, one = c["n_routed_experts"], mlp(NAMED_MLP, hidden, c["moe_intermediate_size"])
    moe = under("mlp.", experts(count, one) | under("shared_experts.", one) | router(count, hidden))
    dense = under("mlp.", mlp(NAMED_MLP, hidden, c["intermediate_size"]))
    shapes = weights(embed_tokens=vocabulary, norm=(hidden,))
    for i, kind in enumerate(c["layer_types"]):
        layer = block(c, kind == "linear_attention") | (
            dense if c["mlp_layer_types"][i] == "dense" else moe
        )
        shapes |= under(
            f"layers.{i}.", layer | connection("hc_attn_", hidden) | connection("hc_ffn_", hidden)
        )
    if c["num_nextn_predict_layers"]:
        mtp = weights(eh_proj=(hidden, 2 * hidden), enorm=(hidden,), hnorm=(hidden,))
        mtp |= {"shared_head.norm.weight": (hidden,)}
        shapes |= under(f"layers.{c['num_hidden_layers']}.", mtp | block(c, False) | moe)
    return under(GLM_ROOT, shapes) | weights(lm_head=vocabulary)


def kimi_shapes(c: Config) -> Shapes:
    hidden, vocabulary = c["hidden_size"], (c["vocab_size"], c["hidden_size"])
    count, inner, latent = (
        c["num_experts"],
        c["moe_intermediate_size"],
        c["routed_expert_hidden_size"],
    )
    moe = experts(count, mlp(NUMBERED_MLP, latent, inner)) | router(count, hidden)
    moe |= under("shared_experts.", mlp(NAMED_MLP, hidden, c["num_shared_experts"] * inner))
    moe |= under(
        "routed_expert_",
        weights(down_proj=(latent, hidden), up_proj=(hidden, latent), norm=(latent,)),
    )
    mix = weights(_res_norm=(hidden,), _res_proj=(1, hidden))
    shapes = weights(embed_tokens=vocabulary, norm=(hidden,)) | under("output_attn", mix)
    for i in range(c["num_hidden_layers"]):
        layer = block(c, i + 1 in c["linear_attn_config"]["kda_layers"])
        layer |= under("self_attention", mix) | under("mlp", mix)
        if i < c["first_k_dense_replace"]:
            layer |= under("mlp.", mlp(NAMED_MLP, hidden, c["intermediate_size"]))
        else:
            layer |= under("block_sparse_moe.", moe)
        shapes |= under(f"layers.{i}.", layer)
    return under(KIMI_ROOT, shapes) | {"language_model.lm_head.weight": vocabulary}


def random_tensor(name: str, shape: tuple[int, ...], num_experts: int, device: str) -> torch.Tensor:
    """In FP32, with values that BF16 holds."""
    generator = torch.Generator(device).manual_seed(zlib.crc32(name.encode()))
    if name.endswith("tid2eid"):
        draws = torch.rand(shape[0], num_experts, generator=generator, device=device)
        return draws.argsort()[:, : shape[1]].contiguous()
    gain = next((gain for end, gain in GAINS.items() if re.search(f"{end}$", name)), 1.0)
    spreads = (spread for end, spread in SPREADS.items() if re.search(f"{end}$", name))
    mean, deviation = next(spreads, (0.0, gain / math.sqrt(shape[-1])))
    values = torch.empty(shape, device=device).normal_(mean, deviation, generator=generator)
    return values.bfloat16().float()


def random_tensors(config: Config, device: str) -> Tensors:
    text = config.get("text_config", config)
    shapes = {"deepseek_v4": deepseek_shapes, "glm5_next": glm_shapes, "kimi_k3": kimi_shapes}
    count = text.get("n_routed_experts", 0)
    return {
        name: random_tensor(name, shape, count, device)
        for name, shape in shapes[config["model_type"]](text).items()
    }
