"""A small Llama as the gguf package writes it, which needs neither torch nor llama.cpp."""

from pathlib import Path
from typing import Any

import gguf
import numpy as np
from synth_tokenizer import CHAT_TEMPLATE, SPECIAL_TOKENS
from tokenizers.pre_tokenizers import ByteLevel

Type = gguf.GGMLQuantizationType
HIDDEN, INNER, VOCABULARY = 64, 96, 260
LAYER = {"attn_norm": (HIDDEN,), "ffn_norm": (HIDDEN,), "ffn_down": (HIDDEN, INNER)}
LAYER |= {f"attn_{role}": (HIDDEN, HIDDEN) for role in ("q", "k", "v", "output")}
LAYER |= {"ffn_gate": (INNER, HIDDEN), "ffn_up": (INNER, HIDDEN)}
SHAPES = {"token_embd": (VOCABULARY, HIDDEN), "output_norm": (HIDDEN,)}
SHAPES |= {f"blk.0.{name}": shape for name, shape in LAYER.items()}
KEYS = {
    "llama.block_count": 1,
    "llama.context_length": 512,
    "llama.embedding_length": HIDDEN,
    "llama.feed_forward_length": INNER,
    "llama.attention.head_count": 2,
    "llama.attention.layer_norm_rms_epsilon": 1e-5,
    "tokenizer.ggml.model": "gpt2",
    "tokenizer.ggml.pre": "gpt-2",
    "tokenizer.ggml.tokens": [*sorted(ByteLevel.alphabet()), *SPECIAL_TOKENS, "ab"],
    "tokenizer.ggml.token_type": [1] * 256 + [3] * 3 + [1],
    "tokenizer.ggml.merges": ["a b"],
    "tokenizer.ggml.eos_token_id": 258,
    "tokenizer.chat_template": CHAT_TEMPLATE,
}


def write_tiny_gguf(
    path: Path,
    kind: Type = Type.Q8_0,
    keys: dict[str, Any] | None = None,
    shapes: dict[str, Any] | None = None,
    architecture: str = "llama",
    tensors_in_part: int = 0,
) -> Path:
    """In `keys` and `shapes`, None removes one. Returns the first part, if it is split."""
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=tensors_in_part)
    for key, value in (KEYS | (keys or {})).items():
        if value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    rng = np.random.default_rng(0)
    for name, shape in (SHAPES | (shapes or {})).items():
        if shape is None:
            continue
        values = rng.normal(len(shape) == 1, 0.2, shape).astype(np.float32)
        stored = kind if len(shape) > 1 else Type.F32
        writer.add_tensor(f"{name}.weight", gguf.quantize(values, stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return Path(writer.format_shard_names(path)[0])
