"""The tests' AWQ and GPTQ checkpoints are, bit for bit, what their makers' own packers write."""

import importlib
import sys
from pathlib import Path
from types import ModuleType

import pytest
import quantisers as q
import torch

PACKERS = Path(sys.prefix) / "packers"  # From tools/make_venv.sh.
ROWS, COLS = 64, 256


@pytest.fixture
def import_alone(monkeypatch):
    """Imports a module without its packages, whose own imports need an old transformers."""

    def import_module(name):
        parts = name.split(".")
        if not (PACKERS / parts[0]).is_dir():
            pytest.skip(f"{parts[0]} is not in {PACKERS}")
        for depth in range(1, len(parts)):
            package = ModuleType(".".join(parts[:depth]))
            package.__path__ = [str(PACKERS.joinpath(*parts[:depth]))]
            monkeypatch.setitem(sys.modules, package.__name__, package)
        monkeypatch.setitem(sys.modules, "accelerate", ModuleType("accelerate"))
        return importlib.import_module(name)

    return import_module


def quantise_both_ways(quantiser, symmetric, groups):
    """Our tensors, and what a packer takes: a layer with their values, the scales and the zeros."""
    weight = torch.randn(ROWS, COLS, generator=torch.Generator().manual_seed(0))
    torch.manual_seed(1)
    ours, values = quantiser(weight)
    torch.manual_seed(1)
    _, zeros, scales, _ = q.int4(weight, groups(weight), symmetric)
    layer = torch.nn.Linear(COLS, ROWS, bias=False)
    layer.weight.data = values
    return ours, layer, scales, zeros


@pytest.mark.parametrize("group", [32, 128])
def test_autoawq_packs_the_same_words(import_alone, group):
    packer = import_alone("awq.modules.linear.gemm").WQLinear_GEMM
    ours, layer, scales, zeros = quantise_both_ways(
        lambda weight: q.awq(weight, group), False, lambda weight: q.in_groups(weight, group)
    )
    theirs = packer.from_linear(layer, 4, group, scales=scales.T, zeros=zeros.T).state_dict()
    torch.testing.assert_close(ours, dict(theirs), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("group", "symmetric", "desc_act"), [(128, True, False), (-1, False, False), (32, False, True)]
)
def test_autogptq_packs_the_same_words(import_alone, group, symmetric, desc_act):
    packer = import_alone("auto_gptq.nn_modules.qlinear.qlinear_cuda").QuantLinear
    ours, layer, scales, zeros = quantise_both_ways(
        lambda weight: q.gptq(weight, group, symmetric, desc_act=desc_act),
        symmetric,
        lambda weight: q.in_groups(weight, group)[torch.randperm(COLS) if desc_act else ...],
    )
    theirs = packer(4, group, COLS, ROWS, bias=False)
    theirs.pack(layer, scales.float(), zeros, ours["g_idx"])
    theirs.scales = theirs.scales.half()
    torch.testing.assert_close(ours, dict(theirs.state_dict()), rtol=0, atol=0)
