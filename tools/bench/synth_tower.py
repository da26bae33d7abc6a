"""The vision tower of the Qwen3.5 family, and its image processor's settings."""

import json
from pathlib import Path

from synth_weights import Config, Tensors, normal, plain

MARKER_KEYS = ["vision_start_token_id", "vision_end_token_id", "image_token_id"]


def has_tower(config: Config) -> bool:
    return config["model_type"] in ("qwen3_5", "qwen3_5_moe") and "vision_config" in config


def biased(module: str, rows: int, cols: int, gain: float = 1.0) -> Tensors:
    bias = normal(rows, std=0.02).bfloat16()
    return {f"{module}.weight": plain(rows, cols, gain), f"{module}.bias": bias}


def norm(module: str, size: int) -> Tensors:
    scale, bias = 1 + normal(size, std=0.1), normal(size, std=0.02)
    return {f"{module}.weight": scale.bfloat16(), f"{module}.bias": bias.bfloat16()}


def tower(c: Config) -> Tensors:
    width, inner, side = c["hidden_size"], c["intermediate_size"], c["patch_size"]
    frames, joined = c["temporal_patch_size"], width * c["spatial_merge_size"] ** 2
    tensors = biased("patch_embed.proj", width, 3 * frames * side * side)
    tensors["patch_embed.proj.weight"].resize_(width, 3, frames, side, side)
    tensors["pos_embed.weight"] = normal(c["num_position_embeddings"], width, std=0.5).bfloat16()
    for index in range(c["depth"]):
        at = f"blocks.{index}"
        tensors |= norm(f"{at}.norm1", width) | norm(f"{at}.norm2", width)
        tensors |= biased(f"{at}.attn.qkv", 3 * width, width)
        tensors |= biased(f"{at}.attn.proj", width, width, 0.4)
        tensors |= biased(f"{at}.mlp.linear_fc1", inner, width)
        tensors |= biased(f"{at}.mlp.linear_fc2", width, inner, 0.4)
    tensors |= norm("merger.norm", width) | biased("merger.linear_fc1", joined, joined)
    tensors |= biased("merger.linear_fc2", c["out_hidden_size"], joined)
    return {f"model.visual.{name}": tensor for name, tensor in tensors.items()}


def write_processor(c: Config, out: Path) -> None:
    settings = {
        "image_processor_type": "Qwen2VLImageProcessorFast",
        "size": {"shortest_edge": 256 * 256, "longest_edge": 4096 * 4096},
        "patch_size": c["patch_size"],
        "temporal_patch_size": c["temporal_patch_size"],
        "merge_size": c["spatial_merge_size"],
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
    }
    (out / "preprocessor_config.json").write_text(json.dumps(settings))
