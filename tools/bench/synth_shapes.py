"""The shapes of published models, for machines that do not have their config.json."""

from typing import Any


def qwen3(layers: int, hidden: int, inner: int, heads: int) -> dict[str, Any]:
    return {
        "architectures": ["Qwen3ForCausalLM"],
        "model_type": "qwen3",
        "dtype": "bfloat16",
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_attention_heads": heads,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "vocab_size": 151_936,
        "tie_word_embeddings": True,
        "max_position_embeddings": 40_960,
        "rope_theta": 1e6,
    }


SHAPES = {
    "qwen3-0.6b": qwen3(layers=28, hidden=1024, inner=3072, heads=16),
    "qwen3-4b": qwen3(layers=36, hidden=2560, inner=9728, heads=32),
}
