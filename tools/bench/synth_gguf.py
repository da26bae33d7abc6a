#!/usr/bin/env python3
"""Write a GGUF file of random blocks, in the shapes of Qwen3 and the mix of Q4_K_M."""

import argparse
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from tokenizers.pre_tokenizers import ByteLevel

Type = gguf.GGMLQuantizationType
HEADS, HEAD_DIM, VOCABULARY, EXPERTS, CHOSEN = 32, 128, 32768, 128, 8
# The hidden size, the inner size and the KV heads.
SHAPES = {"qwen3-4b": (2560, 9728, 8), "qwen3-30b-a3b": (2048, 768, 4)}
# Where a block has its FP16 numbers, and values that make weights of about 1 around 0.
HALVES = {Type.Q4_K: {0: 1 / 250, 2: 7.5 / 250}, Type.Q6_K: {208: 1 / 1400}}
RNG = np.random.default_rng(0)


def random_blocks(kind: Type, shape: tuple[int, ...]) -> Any:
    size = gguf.GGML_QUANT_SIZES[kind][1]
    blocks = np.frombuffer(bytearray(RNG.bytes(int(np.prod(shape)) // 256 * size)), np.uint8)
    for offset, value in HALVES[kind].items():
        blocks.view(np.float16)[offset // 2 :: size // 2] = value / shape[-1] ** 0.5
    return blocks.reshape(*shape[:-1], -1)


def add_header(writer: gguf.GGUFWriter, shapes: str, layers: int) -> None:
    hidden, inner, kv_heads = SHAPES[shapes]
    writer.add_block_count(layers)
    writer.add_context_length(32768)
    writer.add_embedding_length(hidden)
    writer.add_feed_forward_length(inner)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(kv_heads)
    writer.add_key_length(HEAD_DIM)
    writer.add_value_length(HEAD_DIM)
    writer.add_layer_norm_rms_eps(1e-6)
    if writer.arch == "qwen3moe":
        writer.add_expert_count(EXPERTS)
        writer.add_expert_used_count(CHOSEN)
        writer.add_expert_feed_forward_length(inner)
    tokens = [*sorted(ByteLevel.alphabet()), "\u0120w"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list(tokens + [f"\u0120w{i}" for i in range(len(tokens), VOCABULARY)])
    writer.add_token_merges(["\u0120 w"])
    writer.add_chat_template("{% for message in messages %}{{ message.content }}{% endfor %}")


def add_tensors(writer: gguf.GGUFWriter, shapes: str, layers: int) -> None:
    hidden, inner, kv_heads = SHAPES[shapes]
    has_experts = writer.arch == "qwen3moe"
    stack, end = ((EXPERTS,), "_exps") if has_experts else ((), "")

    def matrix(name: str, kind: Type, *shape: int) -> None:
        writer.add_tensor(f"{name}.weight", random_blocks(kind, shape), raw_dtype=kind)

    def norm(name: str, size: int) -> None:
        writer.add_tensor(f"{name}.weight", np.ones(size, np.float32))

    matrix("token_embd", Type.Q4_K, VOCABULARY, hidden)
    matrix("output", Type.Q6_K, VOCABULARY, hidden)
    norm("output_norm", hidden)
    for i in range(layers):
        finer = Type.Q6_K if i % 2 == 0 else Type.Q4_K
        for name in ("attn_norm", "ffn_norm"):
            norm(f"blk.{i}.{name}", hidden)
        for name in ("attn_q_norm", "attn_k_norm"):
            norm(f"blk.{i}.{name}", HEAD_DIM)
        matrix(f"blk.{i}.attn_q", Type.Q4_K, HEADS * HEAD_DIM, hidden)
        matrix(f"blk.{i}.attn_k", Type.Q4_K, kv_heads * HEAD_DIM, hidden)
        matrix(f"blk.{i}.attn_v", finer, kv_heads * HEAD_DIM, hidden)
        matrix(f"blk.{i}.attn_output", Type.Q4_K, hidden, HEADS * HEAD_DIM)
        matrix(f"blk.{i}.ffn_gate{end}", Type.Q4_K, *stack, inner, hidden)
        matrix(f"blk.{i}.ffn_up{end}", Type.Q4_K, *stack, inner, hidden)
        matrix(f"blk.{i}.ffn_down{end}", finer, *stack, hidden, inner)
        if has_experts:
            router = RNG.normal(0, hidden**-0.5, (EXPERTS, hidden)).astype(np.float32)
            writer.add_tensor(f"blk.{i}.ffn_gate_inp.weight", router)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", choices=SHAPES)
    parser.add_argument("out", type=Path)
    parser.add_argument("--layers", type=int, default=4, help="(default: %(default)s)")
    options = parser.parse_args()
    writer = gguf.GGUFWriter(options.out, "qwen3moe" if "a3b" in options.shapes else "qwen3")
    add_header(writer, options.shapes, options.layers)
    add_tensors(writer, options.shapes, options.layers)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
