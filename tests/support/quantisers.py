"""Quantise a matrix as each publisher does. Each returns its tensors, and the values they mean."""

from collections.abc import Callable, Sequence

import torch
from layouts import Tensors

Quantised = tuple[Tensors, torch.Tensor]
Quantiser = Callable[[torch.Tensor], Quantised]

E4M3, E4M3_MAX = torch.float8_e4m3fn, 448.0
E2M1_VALUES = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0]
FP8_BLOCK, NVFP4_BLOCK, MXFP4_BLOCK = 128, 16, 32
AWQ_ORDER = (0, 2, 4, 6, 1, 3, 5, 7)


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


def pack_nibbles(values: torch.Tensor, order: Sequence[int] = range(8)) -> torch.Tensor:
    """Along the rows. From the lowest up, a word's nibbles are those of its eight in `order`."""
    padded = torch.nn.functional.pad(values.long(), (0, -values.shape[1] % 8))
    shifts = 4 * torch.arange(8, device=values.device)
    return (padded.view(len(values), -1, 8)[..., list(order)] << shifts).sum(-1).int()


def int4(
    weight: torch.Tensor, groups: torch.Tensor, symmetric: bool
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
    """The nibbles, each group's zero and scale, and their values. `groups` has each column's."""
    count = int(groups.max()) + 1
    maxima = block_maxima(weight[:, groups.argsort()], 1, weight.shape[1] // count)
    scales = (maxima * (1 + torch.rand_like(maxima)) / 7).half()
    zeros = torch.full_like(maxima, 8) if symmetric else torch.randint_like(maxima, 5, 12)
    nibbles = ((weight / scales[:, groups]).round() + zeros[:, groups]).clamp(0, 15)
    return nibbles, zeros, scales, (nibbles - zeros[:, groups]) * scales[:, groups].float()


def in_groups(weight: torch.Tensor, size: int) -> torch.Tensor:
    """A size of -1 is the whole row."""
    cols = weight.shape[1]
    return torch.arange(cols, device=weight.device) // (cols if size < 0 else size)


def awq(weight: torch.Tensor, group: int = 128) -> Quantised:
    nibbles, zeros, scales, values = int4(weight, in_groups(weight, group), symmetric=False)
    words = {"qweight": nibbles.T, "qzeros": zeros.T}
    packed = {name: pack_nibbles(each, AWQ_ORDER) for name, each in words.items()}
    return packed | {"scales": scales.T}, values


def gptq(
    weight: torch.Tensor,
    group: int = 128,
    symmetric: bool = True,
    v2: bool = False,
    desc_act: bool = False,
) -> Quantised:
    groups = in_groups(weight, group)
    if desc_act:
        groups = groups[torch.randperm(len(groups))]
    nibbles, zeros, scales, values = int4(weight, groups, symmetric)
    words = {"qweight": pack_nibbles(nibbles).T, "qzeros": pack_nibbles(zeros.T - int(not v2))}
    return words | {"scales": scales.T, "g_idx": groups.int()}, values


def compressed_int4(weight: torch.Tensor, group: int = 128, symmetric: bool = True) -> Quantised:
    nibbles, zeros, scales, values = int4(weight, in_groups(weight, group), symmetric)
    tensors = {"weight_packed": pack_nibbles(nibbles), "weight_scale": scales}
    if not symmetric:
        tensors["weight_zero_point"] = pack_nibbles(zeros.T).T
    return tensors | {"weight_shape": torch.tensor(weight.shape)}, values
