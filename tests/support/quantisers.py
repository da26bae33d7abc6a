"""Quantise a matrix as each publisher does. Each returns its tensors, and the values they mean."""

from collections.abc import Callable

import torch
from layouts import Tensors

Quantised = tuple[Tensors, torch.Tensor]
Quantiser = Callable[[torch.Tensor], Quantised]

E4M3, E4M3_MAX = torch.float8_e4m3fn, 448.0
E2M1_VALUES = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0]
FP8_BLOCK, NVFP4_BLOCK, MXFP4_BLOCK = 128, 16, 32


def with_headroom(largest: torch.Tensor) -> torch.Tensor:
    """Random blocks have much the same largest value, so a neighbour's scale would nearly do."""
    return largest * (1 + 3 * torch.rand_like(largest))


def block_maxima(weight: torch.Tensor, rows: int, cols: int) -> torch.Tensor:
    """The last block of rows may be short."""
    padded = torch.nn.functional.pad(weight.abs(), (0, 0, 0, -len(weight) % rows))
    return padded.view(-1, rows, weight.shape[1] // cols, cols).amax((1, 3))


def fp8(
    weight: torch.Tensor, rows: int, cols: int, scale_type: torch.dtype
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The elements, a scale for each block of `rows` by `cols`, and their values."""
    scales = (with_headroom(block_maxima(weight, rows, cols)) / E4M3_MAX).to(scale_type)
    spread = scales.float().repeat_interleave(rows, 0).repeat_interleave(cols, 1)[: len(weight)]
    elements = (weight / spread).clamp(-E4M3_MAX, E4M3_MAX).to(E4M3)
    return elements, scales, elements.float() * spread


def nvfp4(weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
    """The packed elements, their blocks' scales, the factor of all, and their values."""
    table = torch.tensor(E2M1_VALUES, device=weight.device)
    maxima = block_maxima(weight, 1, NVFP4_BLOCK) / E2M1_VALUES[-1]
    factor = with_headroom(maxima.amax()) / E4M3_MAX
    scales = (maxima / factor).to(E4M3)
    spread = scales.float().repeat_interleave(NVFP4_BLOCK, 1) * factor
    nearest = torch.bucketize(weight.abs() / spread, (table[1:] + table[:-1]) / 2)
    codes = (nearest + 8 * (weight < 0)).to(torch.uint8)
    packed = codes[:, 0::2] | codes[:, 1::2] << 4
    return packed, scales, factor, table[nearest].copysign(weight) * spread


def mxfp4(weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """gpt-oss's blocks and scales. What they mean is left to transformers."""
    table = torch.tensor(E2M1_VALUES, device=weight.device)
    blocks = weight.reshape(len(weight), -1, MXFP4_BLOCK)
    exponents = (with_headroom(blocks.abs().amax(-1)) / E2M1_VALUES[-1]).log2().floor()
    scaled = (blocks.abs() / exponents.exp2()[..., None]).contiguous()
    nearest = torch.bucketize(scaled, (table[1:] + table[:-1]) / 2)
    codes = (nearest + 8 * (blocks < 0)).to(torch.uint8)
    return codes[..., 0::2] | codes[..., 1::2] << 4, (exponents + 127).to(torch.uint8)


def qwen_fp8(weight: torch.Tensor, scale_type: torch.dtype = torch.bfloat16) -> Quantised:
    elements, scales, values = fp8(weight, FP8_BLOCK, FP8_BLOCK, scale_type)
    return {"weight": elements, "weight_scale_inv": scales}, values


def modelopt_fp8(weight: torch.Tensor) -> Quantised:
    elements, scale, values = fp8(weight, len(weight), weight.shape[1], torch.float32)
    scales = {"weight_scale": scale.reshape(()), "input_scale": torch.tensor(0.05)}
    return {"weight": elements} | scales, values


def modelopt_nvfp4(weight: torch.Tensor) -> Quantised:
    packed, scales, factor, values = nvfp4(weight)
    scalars = {"weight_scale_2": factor, "input_scale": torch.tensor(0.05)}
    return {"weight": packed, "weight_scale": scales} | scalars, values


def compressed_fp8_tensor(weight: torch.Tensor) -> Quantised:
    elements, scale, values = fp8(weight, len(weight), weight.shape[1], torch.bfloat16)
    return {"weight": elements, "weight_scale": scale.reshape(1)}, values


def compressed_fp8_channel(weight: torch.Tensor) -> Quantised:
    elements, scales, values = fp8(weight, 1, weight.shape[1], torch.bfloat16)
    return {"weight": elements, "weight_scale": scales}, values


def compressed_fp8_block(weight: torch.Tensor) -> Quantised:
    elements, scales, values = fp8(weight, FP8_BLOCK, FP8_BLOCK, torch.bfloat16)
    return {"weight": elements, "weight_scale": scales}, values


def compressed_nvfp4(weight: torch.Tensor) -> Quantised:
    packed, scales, factor, values = nvfp4(weight)
    scalars = {"weight_global_scale": 1 / factor.reshape(1), "input_global_scale": torch.ones(1)}
    return {"weight_packed": packed, "weight_scale": scales} | scalars, values
