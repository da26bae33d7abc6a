"""A quantisation that cannot be served is refused by name, before any weight is read."""

import shutil

import pytest
import torch
from quantisers import E4M3
from recipes import quantised_oracle
from refusals import assert_refused, change_config, change_tensors

pytestmark = [pytest.mark.usefixtures("cpu_only"), pytest.mark.xdist_group("format-refusals")]

LAYER = "model.language_model.layers.1"
FP8, NVFP4 = f"{LAYER}.linear_attn.in_proj_z", f"{LAYER}.mlp.experts.5.down_proj"
MISSING = "is missing"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return quantised_oracle("modelopt-mixed-moe", tmp_path_factory.mktemp("checkpoint")).folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"quant_method": "awq", "bits": 4, "version": "gemv"}, "gemv"),
        ({"quant_method": "gptq", "bits": 8}, "bits is 8"),
        ({"quant_method": "gptq", "checkpoint_format": "marlin"}, "marlin"),
        ({"quant_method": "bitsandbytes"}, "bitsandbytes"),
        ({"quant_method": "compressed-tensors", "format": "int-quantized"}, "int-quantized"),
        ({"quant_method": "modelopt", "quant_algo": "INT4_AWQ"}, "INT4_AWQ"),
        ({"quant_method": "fp8", "fmt": "e5m2"}, "e5m2"),
        ({"quant_method": "fp8", "weight_block_size": [64, 64]}, "weight_block_size"),
        ({"quant_method": "compressed-tensors", "transform_config": {"a": 1}}, "transform_config"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_quantisation_is_refused_before_the_weights_are_opened(folder, settings, named):
    change_config(folder, quantization_config=settings)
    (folder / "model.safetensors").unlink()
    assert_refused(folder, "config.json", named)


@pytest.mark.parametrize(
    ("name", "tensor", "cause"),
    [
        (f"{FP8}.weight_scale", None, MISSING),
        (f"{FP8}.weight_scale", torch.ones(6, 4), r"\[6, 4\].*384 rows.*\[3, 2\]"),
        (f"{FP8}.weight_scale", torch.ones(3, 2, dtype=torch.uint8), "U8"),
        (f"{FP8}.weight", torch.ones(384, 256).to(torch.float8_e5m2), "F8_E5M2"),
        (f"{FP8}.weight_zero_point", torch.ones(1), "not supported"),
        (f"{NVFP4}.weight_scale", None, MISSING),
        (f"{NVFP4}.weight_scale", torch.ones(256, 4).to(E4M3), r"\[256, 4\].*\[256, 8\]"),
        (f"{NVFP4}.weight_scale", torch.ones(256, 4, dtype=torch.uint8), "U8.*not NVFP4"),
        (f"{NVFP4}.weight_scale_2", None, MISSING),
        (f"{NVFP4}.weight_scale_2", torch.ones(2), "single number"),
        (f"{NVFP4}.weight", torch.ones(256, 128, dtype=torch.uint8), r"\[256, 128\].*\[256, 64\]"),
        (f"{NVFP4}.pre_quant_scale", torch.ones(128), "not supported"),
        (f"{LAYER}.linear_attn.A_log", torch.ones(4), r"\[4\].*\[3\]"),
    ],
    ids=lambda value: value.removeprefix(LAYER) if isinstance(value, str) else "",
)
def test_a_faulty_tensor_is_refused_from_its_header(folder, name, tensor, cause):
    change_tensors(folder, {name: tensor})
    log = assert_refused(folder, f"{name} ", cause)
    assert "KV cache" not in log, "memory was planned, and loading began"


def test_a_scale_that_is_not_a_number_is_refused(folder):
    change_tensors(folder, {f"{NVFP4}.weight_scale": torch.full((256, 8), torch.nan).to(E4M3)})
    assert_refused(folder, f"{NVFP4}.weight_scale", "NaN")


@pytest.mark.parametrize(
    ("part", "tensor", "cause"),
    [
        ("qzeros", None, MISSING),
        ("qweight", torch.ones(64, 128, dtype=torch.int32), r"\[64, 128\].*4 bits.*\[32, 128\]"),
        ("scales", torch.ones(3, 128).half(), r"\[3, 16\]"),
        ("g_idx", torch.arange(256, dtype=torch.int32) % 2, "desc_act"),
    ],
)
def test_a_faulty_int4_tensor_is_refused(part, tensor, cause, tmp_path):
    module = "model.layers.0.feed_forward.experts.5.up_proj"
    change_tensors(quantised_oracle("gptq-jamba", tmp_path).folder, {f"{module}.{part}": tensor})
    assert_refused(tmp_path, module, cause)
