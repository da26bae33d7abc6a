"""Random weights in each number format's on-disk layout."""

import math
from fnmatch import fnmatch
from typing import Any

import torch
from synth_shapes import ROUTER_SKEW

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FP8 = torch.float8_e4m3fn
E2M1_RMS = 2.93
INT4_RMS = 4.64
Config = dict[str, Any]
Tensors = dict[str, torch.Tensor]


def normal(*shape: int, std: float = 1.0) -> torch.Tensor:
    return torch.randn(*shape, device=DEVICE) * std


def plain(rows: int, cols: int, gain: float = 1.0) -> torch.Tensor:
    return normal(rows, cols, std=gain / cols**0.5).bfloat16()


def router(experts: int, hidden: int) -> torch.Tensor:
    """Its rows get log-normal lengths, so an LRU cache of a quarter of Qwen3.5's experts hits about
    three times in four, near what is reported for the trained model."""
    lengths = normal(experts, 1, std=ROUTER_SKEW).exp()
    return (plain(experts, hidden, 0.5) * lengths).bfloat16()


def mxfp4(count: int, rows: int, cols: int, gain: float) -> tuple[torch.Tensor, torch.Tensor]:
    """The blocks and the scales of `count` matrices."""
    shape = (count, rows, cols // 32)
    # Eight bytes a draw.
    words = torch.empty(*shape, 2, dtype=torch.int64, device=DEVICE).random_(-(2**63), None)
    least = 127 + math.floor(math.log2(gain / cols**0.5 / E2M1_RMS))
    scales = torch.randint(least, least + 2, shape, dtype=torch.uint8, device=DEVICE)
    return words.view(torch.uint8), scales


def scalar(value: float) -> torch.Tensor:
    return torch.tensor(value, dtype=torch.float32)


def format_of(quant: Config, module: str) -> str:
    if quant.get("quant_method") == "awq":
        return "BF16" if module == "lm_head" else "AWQ"
    if quant.get("weight_block_size"):
        return "BF16" if module == "lm_head" else "FP8_BLOCK"
    if quant.get("quant_algo") == "NVFP4":
        ignored = any(fnmatch(module, pattern) for pattern in quant.get("ignore", []))
        return "BF16" if ignored else "NVFP4"
    if ".experts." in module:
        module = module.split(".experts.")[0] + ".experts"
    return str(quant.get("quantized_layers", {}).get(module, {}).get("quant_algo", "BF16"))


def linear(quant: Config, module: str, rows: int, cols: int, gain: float = 1.0) -> Tensors:
    kind, std = format_of(quant, module), gain / cols**0.5
    if kind == "BF16":
        parts = {"weight": plain(rows, cols, gain)}
    elif kind == "FP8":
        parts = {
            "weight": normal(rows, cols, std=64).to(FP8),
            "weight_scale": scalar(std / 64),
            "input_scale": scalar(0.05),
        }
    elif kind == "FP8_BLOCK":
        spread = 1 + normal(-(-rows // 128), -(-cols // 128), std=0.1)
        parts = {
            "weight": normal(rows, cols, std=64).to(FP8),
            "weight_scale_inv": (spread * std / 64).bfloat16(),
        }
    elif kind.endswith("NVFP4"):
        parts = {
            "weight": torch.randint(256, (rows, cols // 2), dtype=torch.uint8, device=DEVICE),
            "weight_scale": (32 + normal(rows, cols // 16, std=4)).to(FP8),
            "weight_scale_2": scalar(std / 32 / E2M1_RMS),
            "input_scale": scalar(0.05),
        }
    elif kind == "AWQ":
        groups = cols // quant["group_size"]
        words = torch.empty(cols + groups, rows // 8, dtype=torch.int32, device=DEVICE)
        words.random_(-(2**31), None)
        # Zeros of 7 and 8 leave the weights without a mean.
        zeros = (words[cols:] & 0x11111111) + 0x77777777
        scales = torch.full((groups, rows), std / INT4_RMS, dtype=torch.half, device=DEVICE)
        parts = {"qweight": words[:cols], "qzeros": zeros, "scales": scales}
    else:
        raise SystemExit(f"{module}: unsupported format {kind}")
    return {f"{module}.{name}": tensor for name, tensor in parts.items()}


def mlp(quant: Config, at: str, hidden: int, inner: int, gain: float) -> Tensors:
    return (
        linear(quant, f"{at}.gate_proj", inner, hidden)
        | linear(quant, f"{at}.up_proj", inner, hidden)
        | linear(quant, f"{at}.down_proj", hidden, inner, gain)
    )
