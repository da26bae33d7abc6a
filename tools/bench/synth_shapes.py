"""The shapes of published models, for machines that do not have their config.json."""

from typing import Any

# The deviation of the logarithm of the lengths of a random router's rows.
ROUTER_SKEW = 0.6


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
    "qwen3-next-80b-awq": {
        "architectures": ["Qwen3NextForCausalLM"],
        "model_type": "qwen3_next",
        "quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 128},
        "num_hidden_layers": 48,
        "full_attention_interval": 4,
        "hidden_size": 2048,
        "num_attention_heads": 16,
        "num_key_value_heads": 2,
        "head_dim": 256,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 32,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_conv_kernel_dim": 4,
        "num_experts": 512,
        "num_experts_per_tok": 10,
        "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512,
        "vocab_size": 151_936,
        "max_position_embeddings": 262_144,
        "rope_theta": 1e7,
    },
    "nemotron-h-8b": {
        "architectures": ["NemotronHForCausalLM"],
        "model_type": "nemotron_h",
        "num_hidden_layers": 52,
        "hybrid_override_pattern": "M-M-M-M*-M-M-M-M-M*-M-M-M-M-M*-M-M-M-M-M*-M-M-M-M-M-",
        "hidden_size": 4096,
        "intermediate_size": 21_504,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "mamba_num_heads": 128,
        "mamba_head_dim": 64,
        "n_groups": 8,
        "ssm_state_size": 128,
        "vocab_size": 131_072,
        "max_position_embeddings": 8192,
    },
    "jamba-3b": {
        "architectures": ["JambaForCausalLM"],
        "model_type": "jamba",
        "num_hidden_layers": 28,
        "attn_layer_period": 14,
        "attn_layer_offset": 7,
        "hidden_size": 2560,
        "intermediate_size": 8192,
        "num_attention_heads": 20,
        "num_key_value_heads": 1,
        "num_experts": 1,
        "mamba_expand": 2,
        "mamba_d_state": 16,
        "mamba_dt_rank": 160,
        "vocab_size": 65_536,
        "tie_word_embeddings": True,
        "max_position_embeddings": 262_144,
    },
}
GGUF_SHAPES = {name: SHAPES[name] for name in ("qwen3-0.6b", "qwen3-4b")} | {
    "qwen3-30b-a3b": qwen3(layers=48, hidden=2048, inner=6144, heads=32)
    | {
        "num_key_value_heads": 4,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 768,
    }
}
