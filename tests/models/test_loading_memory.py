"""Weights stream to their place: loading takes little more host memory than it keeps."""

import re
import shutil
from pathlib import Path

import pytest
import torch
from layouts import TEXT_ONLY, as_stored, config_of, named_weights, write_folder
from random_checkpoint import random_model
from replies import rank_pid, serve
from sanitizers import SANITIZERS
from variants import VARIANTS, published_config

MB = 10**6


def write_with_experts(count, out):
    """Returns the size of the weights."""
    model = random_model(published_config(VARIANTS["qwen3-moe"]) | {"moe_intermediate_size": 256})
    tensors = as_stored(named_weights(model, TEXT_ONLY))
    for name in list(tensors):
        if name.endswith("mlp.gate.weight"):
            tensors[name] = torch.zeros(count, 256, dtype=torch.bfloat16)
        elif ".experts.0." in name:
            tensors |= {
                name.replace("experts.0", f"experts.{i}"): tensors[name].clone()
                for i in range(count)
            }
    write_folder(out, config_of(model, TEXT_ONLY) | {"num_local_experts": count}, tensors)
    return sum(tensor.nbytes for tensor in tensors.values())


def peak_and_kept(folder, device):
    with serve(folder, device, "--max-prefill-length", 64) as server:
        status = Path(f"/proc/{rank_pid(server)}/status").read_text()
    shutil.rmtree(folder)
    sizes = {name: 1024 * int(size) for name, size in re.findall(r"(\w+):\s+(\d+) kB", status)}
    if "VmHWM" not in sizes:
        pytest.skip("this kernel does not report a process's peak memory")
    return sizes["VmHWM"], sizes["VmRSS"]


@pytest.mark.skipif("thread" in SANITIZERS, reason="TSan keeps four bytes beside each one used")
def test_loading_holds_no_second_copy_of_the_weights(device, tmp_path, report):
    """The small model shows what the process takes anyway, which on a GPU is much."""
    small = write_with_experts(24, tmp_path / "small")
    added = write_with_experts(1000, tmp_path / "large") - small
    usual_peak, _ = peak_and_kept(tmp_path / "small", device)
    peak, kept = peak_and_kept(tmp_path / "large", device)
    report(
        f"{added // MB} MB more weights raise the peak from {usual_peak // MB} to {peak // MB} MB, "
        f"of which {kept // MB} MB are kept"
    )
    on_host = added if device == "cpu" else 0
    assert on_host < kept
    assert peak - usual_peak < on_host + added / 2
    assert peak - kept < added / 2
