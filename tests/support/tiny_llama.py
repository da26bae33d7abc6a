"""A small Llama with random weights, written without importing torch, which takes seconds."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from synth_tokenizer import write_tokenizer

VOCAB_SIZE = 512
END_OF_TEXT, IM_START, IM_END = 256, 257, 258
CONTEXT = 8192
LAYERS, HIDDEN, INNER, HEADS, KV_HEADS, HEAD_DIM = 2, 128, 256, 2, 1, 64

CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "vocab_size": VOCAB_SIZE,
    "hidden_size": HIDDEN,
    "intermediate_size": INNER,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "max_position_embeddings": CONTEXT,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "tie_word_embeddings": False,
    "eos_token_id": IM_END,
    "torch_dtype": "float16",
}


def tensor_shapes() -> dict[str, tuple[int, ...]]:
    layer = {
        "input_layernorm": (HIDDEN,),
        "self_attn.q_proj": (HEADS * HEAD_DIM, HIDDEN),
        "self_attn.k_proj": (KV_HEADS * HEAD_DIM, HIDDEN),
        "self_attn.v_proj": (KV_HEADS * HEAD_DIM, HIDDEN),
        "self_attn.o_proj": (HIDDEN, HEADS * HEAD_DIM),
        "post_attention_layernorm": (HIDDEN,),
        "mlp.gate_proj": (INNER, HIDDEN),
        "mlp.up_proj": (INNER, HIDDEN),
        "mlp.down_proj": (HIDDEN, INNER),
    }
    return {
        "model.embed_tokens.weight": (VOCAB_SIZE, HIDDEN),
        **{f"model.layers.{i}.{name}.weight": layer[name] for i in range(LAYERS) for name in layer},
        "model.norm.weight": (HIDDEN,),
        "lm_head.weight": (VOCAB_SIZE, HIDDEN),
    }


def write_tiny_llama(out: Path) -> Path:
    """Its next-token distribution is broad: without `ignore_eos` a reply may end at any token."""
    rng = np.random.default_rng(0)
    tensors = {}
    for name, shape in tensor_shapes().items():
        mean, std = (1, 0.1) if len(shape) == 1 else (0, shape[1] ** -0.5)
        tensors[name] = rng.normal(mean, std, shape).astype(np.float16)
    out.mkdir(parents=True, exist_ok=True)
    save_file(tensors, out / "model.safetensors", {"format": "pt"})
    (out / "config.json").write_text(json.dumps(CONFIG, indent=2))
    (out / "generation_config.json").write_text(json.dumps({"eos_token_id": IM_END}))
    write_tokenizer(out, VOCAB_SIZE, END_OF_TEXT)
    return out
