#!/usr/bin/env python3
"""Write a full-size GGUF file of random blocks, which Sluice and llama.cpp both load.

SHAPES is qwen3-4b, qwen3-0.6b, qwen3-30b-a3b, or a folder that holds a config.json of Qwen3 or the
Qwen3.5 family. The tokenizer and the routers' skew are synth_checkpoint.py's.
"""

import argparse
import json
import math
import os
import struct
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gguf_mixes import KINDS, MIXES, POOL_BLOCKS, Mix, deal, find_mix, random_blocks
from numpy.typing import NDArray
from synth_shapes import GGUF_SHAPES, ROUTER_SKEW
from synth_tokenizer import CHAT_TEMPLATE, SPECIAL_TOKENS, plain_pieces

Config = dict[str, Any]
ALIGNMENT = 32
NORMAL, CONTROL = 1, 3
RNG = np.random.default_rng(0)


class Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    number: int  # Of its type.
    size: int
    pattern: NDArray[np.uint8]  # It repeats through the tensor.
    zeros: int = 0  # So many bytes at the start are left out.


class Tensors(list[Tensor]):
    def __init__(self, mix: Mix) -> None:
        self.types = {role: deal(counts, role) for role, counts in mix.items()}
        self.at = ""

    def floats(self, name: str, values: Any) -> None:
        data = values.astype(np.float32).ravel().view(np.uint8)
        self.append(Tensor(self.at + name, values.shape, 0, len(data), data))

    def norm(self, role: str, size: int) -> None:
        self.floats(f"{role}.weight", RNG.normal(1, 0.1, size))

    def matrix(self, role: str, *shape: int, gain: float = 1.0, zero_rows: int = 0) -> None:
        name = next(self.types.get(role) or self.types[""])
        kind = KINDS[name]
        if shape[-1] % kind.weights:
            raise SystemExit(f"{role} has {shape[-1]} columns, which are no whole blocks of {name}")
        count = math.prod(shape) // kind.weights
        blocks = random_blocks(name, gain / shape[-1] ** 0.5, min(count, POOL_BLOCKS))
        zeros = zero_rows * shape[-1] // kind.weights * kind.size
        size = count * kind.size
        self.append(Tensor(f"{self.at}{role}.weight", shape, kind.number, size, blocks, zeros))


def is_hybrid(c: Config) -> bool:
    return "linear_num_value_heads" in c


def add_attention(c: Config, out: Tensors) -> None:
    hidden, dim = c["hidden_size"], c["head_dim"]
    q, kv = c["num_attention_heads"] * dim, c["num_key_value_heads"] * dim
    for role, rows in {"q": 2 * q if is_hybrid(c) else q, "k": kv, "v": kv}.items():
        out.matrix(f"attn_{role}", rows, hidden)
    out.matrix("attn_output", hidden, q, gain=0.5)
    out.norm("attn_q_norm", dim)
    out.norm("attn_k_norm", dim)


def add_delta_net(c: Config, out: Tensors) -> None:
    hidden, heads = c["hidden_size"], c["linear_num_value_heads"]
    value = heads * c["linear_value_head_dim"]
    qkv = 2 * c["linear_num_key_heads"] * c["linear_key_head_dim"] + value
    inputs = {"attn_qkv": qkv, "attn_gate": value, "ssm_alpha": heads, "ssm_beta": heads}
    for role, rows in inputs.items():
        out.matrix(role, rows, hidden)
    out.matrix("ssm_out", hidden, value, gain=0.4)
    out.floats("ssm_conv1d.weight", RNG.normal(0, 0.5, (qkv, c["linear_conv_kernel_dim"])))
    out.floats("ssm_a", -np.exp(RNG.normal(-1, 1, heads)))
    out.floats("ssm_dt.bias", RNG.normal(0, 1, heads))
    out.norm("ssm_norm", c["linear_value_head_dim"])


def add_mlp(out: Tensors, end: str, hidden: int, inner: int, gain: float, *stack: int) -> None:
    out.matrix(f"ffn_gate{end}", *stack, inner, hidden)
    out.matrix(f"ffn_up{end}", *stack, inner, hidden)
    out.matrix(f"ffn_down{end}", *stack, hidden, inner, gain=gain)


def add_experts(c: Config, out: Tensors) -> None:
    hidden, experts = c["hidden_size"], c["num_experts"]
    lengths = np.exp(RNG.normal(0, ROUTER_SKEW, (experts, 1)))
    out.floats("ffn_gate_inp.weight", RNG.normal(0, 0.5 / hidden**0.5, (experts, hidden)) * lengths)
    add_mlp(out, "_exps", hidden, c["moe_intermediate_size"], 0.8, experts)
    if inner := c.get("shared_expert_intermediate_size"):
        out.floats("ffn_gate_inp_shexp.weight", RNG.normal(0, hidden**-0.5, hidden))
        add_mlp(out, "_shexp", hidden, inner, 0.4)


def list_tensors(c: Config, mix: Mix) -> Tensors:
    out, hidden = Tensors(mix), c["hidden_size"]
    out.matrix("token_embd", c["vocab_size"], hidden, gain=hidden**0.5)
    # So no reply has a stray byte, on which llama.cpp's server would fail.
    out.matrix("output", c["vocab_size"], hidden, zero_rows=256)
    out.norm("output_norm", hidden)
    for index in range(c["num_hidden_layers"]):
        out.at = f"blk.{index}."
        out.norm("attn_norm", hidden)
        out.norm("post_attention_norm" if is_hybrid(c) else "ffn_norm", hidden)
        is_recurrent = is_hybrid(c) and (index + 1) % c["full_attention_interval"] != 0
        (add_delta_net if is_recurrent else add_attention)(c, out)
        if c.get("num_experts"):
            add_experts(c, out)
        else:
            add_mlp(out, "", hidden, c["intermediate_size"], 0.4)
    return out


def model_keys(c: Config) -> Config:
    rope = c.get("rope_parameters", c)
    keys = {
        "block_count": c["num_hidden_layers"],
        "context_length": c["max_position_embeddings"],
        "embedding_length": c["hidden_size"],
        "feed_forward_length": c.get("intermediate_size"),
        "attention.head_count": c["num_attention_heads"],
        "attention.head_count_kv": c["num_key_value_heads"],
        "attention.key_length": c["head_dim"],
        "attention.value_length": c["head_dim"],
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.freq_base": float(rope["rope_theta"]),
        "expert_count": c.get("num_experts"),
        "expert_used_count": c.get("num_experts_per_tok"),
        "expert_feed_forward_length": c.get("moe_intermediate_size"),
        "expert_shared_feed_forward_length": c.get("shared_expert_intermediate_size"),
    }
    if is_hybrid(c):
        keys |= {
            "rope.dimension_count": int(c["head_dim"] * rope["partial_rotary_factor"]),
            "rope.dimension_sections": [*rope["mrope_section"], 0],
            "full_attention_interval": c["full_attention_interval"],
            "ssm.conv_kernel": c["linear_conv_kernel_dim"],
            "ssm.state_size": c["linear_key_head_dim"],
            "ssm.group_count": c["linear_num_key_heads"],
            "ssm.time_step_rank": c["linear_num_value_heads"],
            "ssm.inner_size": c["linear_num_value_heads"] * c["linear_value_head_dim"],
        }
    name = ("qwen35" if is_hybrid(c) else "qwen3") + ("moe" if c.get("num_experts") else "")
    given = {f"{name}.{key}": value for key, value in keys.items() if value is not None}
    return {"general.architecture": name} | given


def tokenizer_keys(size: int) -> Config:
    """The special tokens come last. llama.cpp insists on a merge."""
    tokens = [*plain_pieces(size - len(SPECIAL_TOKENS) - 1), "\u0120w"]
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen2",
        "tokenizer.ggml.tokens": tokens + SPECIAL_TOKENS,
        "tokenizer.ggml.token_type": [NORMAL] * len(tokens) + [CONTROL] * len(SPECIAL_TOKENS),
        "tokenizer.ggml.merges": ["\u0120 w"],
        "tokenizer.ggml.eos_token_id": size - 1,
        "tokenizer.chat_template": CHAT_TEMPLATE,
    }


def text(value: str) -> bytes:
    return struct.pack("<Q", len(value.encode())) + value.encode()


def typed(value: Any) -> bytes:
    """A whole number is unsigned, but in a list it is signed."""
    if isinstance(value, str):
        return struct.pack("<I", 8) + text(value)
    if not isinstance(value, list):
        return struct.pack(*(("<If", 6) if isinstance(value, float) else ("<II", 4)), value)
    if isinstance(value[0], str):
        return struct.pack("<IIQ", 9, 8, len(value)) + b"".join(map(text, value))
    return struct.pack(f"<IIQ{len(value)}i", 9, 5, len(value), *value)


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


def copies(tensor: Tensor, offset: int) -> Iterator[tuple[int, NDArray[np.uint8]]]:
    for start in range(tensor.zeros, tensor.size, len(tensor.pattern)):
        yield offset + start, tensor.pattern[: tensor.size - start]


def write_file(keys: Config, tensors: Tensors, out: Path) -> None:
    header = struct.pack("<4sIQQ", b"GGUF", 3, len(tensors), len(keys))
    header += b"".join(text(key) + typed(value) for key, value in keys.items())
    entries, pieces, end = [], list[tuple[int, NDArray[np.uint8]]](), 0
    for tensor in tensors:
        layout, dimensions = f"<I{len(tensor.shape)}QIQ", tensor.shape[::-1]
        entry = struct.pack(layout, len(dimensions), *dimensions, tensor.number, end)
        entries.append(text(tensor.name) + entry)
        pieces += copies(tensor, end)
        end = aligned(end + tensor.size)
    header += b"".join(entries)
    room = os.statvfs(out.parent)
    out.write_bytes(header)
    if room.f_bavail * room.f_frsize < end:  # A full disk would be a bus error.
        raise SystemExit(f"{out.parent} has no room for {end / 1e9:.1f} GB")
    # Threads that write to one file would take turns, and those that fill its pages do not.
    data = np.memmap(out, np.uint8, "r+", aligned(len(header)), end)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda piece: np.copyto(data[piece[0] :][: len(piece[1])], piece[1]), pieces))
    print(f"{out}: {len(tensors)} tensors, {end / 1e9:.2f} GB")


def read_config(shapes: str) -> Config:
    if shapes in GGUF_SHAPES:
        return GGUF_SHAPES[shapes]
    path = Path(shapes) / "config.json"
    config = json.loads(path.read_bytes()) if path.is_file() else {}
    if config.get("model_type") not in ("qwen3", "qwen3_moe", "qwen3_5", "qwen3_5_moe"):
        raise SystemExit(__doc__)
    return dict(config.get("text_config", config))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", metavar="SHAPES")
    parser.add_argument("out", type=Path)
    parser.add_argument("--mix", choices=MIXES, default=MIXES[0], help="(default: %(default)s)")
    parser.add_argument("--layers", type=int, help="so many, in place of the model's number")
    options = parser.parse_args()
    c = read_config(options.shapes)
    c["num_hidden_layers"] = options.layers or c["num_hidden_layers"]
    tensors = list_tensors(c, find_mix(options.mix, bool(c.get("num_experts"))))
    write_file(model_keys(c) | tokenizer_keys(c["vocab_size"]), tensors, options.out)


if __name__ == "__main__":
    main()
