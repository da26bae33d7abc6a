"""Write a gpt-oss with its experts in MXFP4, as it is published."""

from pathlib import Path

import torch
from layouts import TEXT_ONLY, Tensors, as_stored, config_of, write_folder
from oracle import Oracle
from quantisers import mxfp4
from random_checkpoint import random_model
from transformers.integrations.mxfp4 import convert_moe_packed_tensors
from variants import VARIANTS, published_config

EXPERT_MATRICES = ("experts.gate_up_proj", "experts.down_proj")


def mxfp4_oracle(out: Path, device: str = "cpu", **sizes: object) -> Oracle:
    """transformers gets the weights that its own routine unpacks from the stored tensors.
    `sizes` go over those of the variant. `device` is where transformers runs."""
    model = random_model(published_config(VARIANTS["gpt-oss"]) | sizes, device)
    torch.manual_seed(0)
    packed: Tensors = {}
    plain: Tensors = {}
    for name, parameter in model.named_parameters():
        if not name.endswith(EXPERT_MATRICES):
            plain[name] = parameter.data
            continue
        blocks, scales = map(torch.stack, zip(*(mxfp4(w.T) for w in parameter.data), strict=True))
        packed |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        parameter.data.copy_(convert_moe_packed_tensors(blocks, scales))
    config = config_of(model, TEXT_ONLY) | {"quantization_config": {"quant_method": "mxfp4"}}
    return Oracle(write_folder(out, config, packed | as_stored(plain)), model)
