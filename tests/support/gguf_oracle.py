"""transformers on the weights of a quantised GGUF file.

Where each weight belongs is learnt from llama.cpp's converter itself: it also converts a copy of
the checkpoint in which every weight is its own number.
"""

import json
import shutil
from pathlib import Path

import gguf
import numpy as np
import torch
from oracle import Oracle
from safetensors.torch import load_file, save_file
from variants import Config

WEIGHTS = "model.safetensors"


def write_as(flat: torch.Tensor, like: dict[str, torch.Tensor], folder: Path) -> None:
    parts = flat.split([tensor.numel() for tensor in like.values()])
    tensors = {
        name: part.view(like[name].shape).clone() for name, part in zip(like, parts, strict=True)
    }
    save_file(tensors, folder / WEIGHTS, {"format": "pt"})


def copies_to_convert(folder: Path, published: Config) -> list[Path]:
    """The converter wants the config as it is published, and not as transformers saves it."""
    config = json.loads((folder / "config.json").read_text())
    for respelt in ("layers_block_type", "per_layer_config"):
        config.pop(respelt, None)
    copies = [folder.with_name(f"{folder.name}-{kind}") for kind in ("values", "numbers")]
    for copy in copies:
        shutil.copytree(folder, copy)
        (copy / "config.json").write_text(json.dumps(config | published))
    tensors = load_file(folder / WEIGHTS)
    count = sum(tensor.numel() for tensor in tensors.values())
    assert count < 2**24, "FP32 cannot number them"
    write_as(torch.arange(count, dtype=torch.float32), tensors, copies[1])
    return copies


def converted(folder: Path, kind: str = "values") -> Path:
    return folder.with_name(f"{folder.name}-{kind}") / "model.gguf"


def types_in(file: Path) -> set[str]:
    return {tensor.tensor_type.name for tensor in gguf.GGUFReader(file).tensors}


def dequantised(folder: Path, file: Path, out: Path) -> Path:
    """A copy of the folder with the weights of `file`, which was made from it."""
    tensors = load_file(folder / WEIGHTS)
    flat = torch.cat([tensor.flatten().float() for tensor in tensors.values()])
    numbers = {t.name: t.data for t in gguf.GGUFReader(converted(folder, "numbers")).tensors}
    for tensor in gguf.GGUFReader(file).tensors:
        if tensor.tensor_type.name != "F32":
            values = gguf.dequantize(tensor.data, tensor.tensor_type)
            flat.numpy()[numbers[tensor.name].astype(np.int64).ravel()] = values.ravel()
    shutil.copytree(folder, out)
    write_as(flat, tensors, out)
    return out


def oracle_of(folder: Path, file: Path) -> Oracle:
    return Oracle(dequantised(folder, file, file.with_suffix(".dequantised")))
