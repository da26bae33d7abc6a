"""On trained weights, rounding inputs to 8 bits costs less than the weights' own rounding does."""

import shutil

import llama_cpp
import pytest
import torch
from replies import ask, completion, serve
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
