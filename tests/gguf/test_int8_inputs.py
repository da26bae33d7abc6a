"""On trained weights, rounding inputs to 8 bits costs less than the weights' own rounding does."""

import json
import shutil
from functools import partial

import llama_cpp
import pytest
import quantisers
import torch
from frontier import mxfp4
from replies import ask, completion, serve
from safetensors.torch import load_file, save_file
from server import ROOT

TOKENS = 320


@pytest.fixture(scope="module")
def plain(real_model, tmp_path_factory, cpu_only):
    folder = tmp_path_factory.mktemp("trained") / "model"
    shutil.copytree(real_model, folder)
    llama_cpp.convert(folder)
    return folder / "model.gguf"


def scores(file, activations):
    text = (ROOT / "docs" / "architecture.md").read_text()[:2000]
    with serve(file, "cpu", "--activation-dtype", activations, "--cpu-threads", 1) as server:
        ids = server.request("/tokenize", {"prompt": text})[1]["tokens"][:TOKENS]
        return ask(server, completion(ids, 1, echo=True, logprobs=20)).scores[:-1]


def divergence(truth, other):
    """KL, over the likeliest tokens that both name, and all the others as one."""
    total = 0.0
    for a, b in zip(truth, other, strict=True):
        both = a.top.keys() & b.top.keys()
        p, q = (torch.tensor([s.top[token] for token in both]).double().exp() for s in (a, b))
        p, q = (torch.cat([x, (1 - x.sum()).clamp(min=1e-6)[None]]) for x in (p, q))
        total += float((p * (p / q).log()).sum())
    return total / len(truth)


def test_inputs_are_rounded_beside_coarse_weights_only(plain, tmp_path, report):
    truth = scores(plain, "bf16")
    coarse = llama_cpp.quantise(plain, tmp_path / "coarse.gguf", "Q5_1")
    exact, rounded = scores(coarse, "bf16"), scores(coarse, "auto")
    of_weights, of_inputs = divergence(truth, exact), divergence(exact, rounded)
    report(f"KL of Q5_1's weights {of_weights:.4f}, of the inputs' rounding {of_inputs:.4f}")
    assert 1e-5 < of_inputs < of_weights
    fine = llama_cpp.quantise(plain, tmp_path / "fine.gguf", "Q8_0")
    assert scores(fine, "auto") == scores(fine, "bf16")


@pytest.mark.parametrize(
    ("packing", "quantiser"),
    [
        ("nvfp4-pack-quantized", quantisers.compressed_nvfp4),
        ("mxfp4-pack-quantized", partial(mxfp4, by_deepseek=False)),
        ("pack-quantized", partial(quantisers.compressed_int4, group=32)),
    ],
    ids=["nvfp4", "mxfp4", "int4"],
)
def test_that_holds_for_safetensors_of_four_bits(
    real_model, packing, quantiser, cpu_only, tmp_path, report
):
    folder = shutil.copytree(real_model, tmp_path / "model")
    tensors = load_file(real_model / "model.safetensors")
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        parts, _ = quantiser(tensors.pop(name).float())
        tensors |= {name.removesuffix("weight") + part: each for part, each in parts.items()}
    save_file(tensors, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "compressed-tensors", "format": packing}
    (folder / "config.json").write_text(json.dumps(config))
    truth, exact, rounded = (
        scores(real_model, "bf16"),
        scores(folder, "bf16"),
        scores(folder, "auto"),
    )
    of_weights, of_inputs = divergence(truth, exact), divergence(exact, rounded)
    report(f"KL of the weights {of_weights:.4f}, of the inputs' rounding {of_inputs:.4f}")
    assert 1e-5 < of_inputs < of_weights
