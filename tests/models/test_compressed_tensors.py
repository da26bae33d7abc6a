"""Checkpoints that the compressed-tensors package wrote agree with its own decompression."""

import pytest
import torch
from layouts import MULTIMODAL, as_stored, config_of, named_weights, write_folder
from oracle import Oracle
from quantisers import block_maxima, with_headroom
from random_checkpoint import random_model
from recipes import ATTENTION, DELTA_GATES, DELTA_NET, MIXERS, MLPS, matches
from refusals import assert_refused
from replies import ask, completion, random_ids, serve
from variants import VARIANTS, published_config

package = pytest.importorskip("compressed_tensors")
compressors = pytest.importorskip("compressed_tensors.compressors")
quantization = pytest.importorskip("compressed_tensors.quantization")

# The package's preset schemes, and the modules that get each.
SCHEMES = {
    "fp8-tensor": {"FP8": f"{MIXERS}|{MLPS}"},
    "fp8-channel": {"FP8_DYNAMIC": f"{MIXERS}|{DELTA_GATES}|{MLPS}|lm_head"},
    "fp8-block": {"FP8_BLOCK": f"{MIXERS}|{MLPS}"},
    "nvfp4": {"NVFP4": f"{MIXERS}|{DELTA_GATES}|{MLPS}"},
    "mixed": {"FP8_BLOCK": ATTENTION, "FP8_DYNAMIC": DELTA_NET, "NVFP4A16": f"{MLPS}|lm_head"},
    "mxfp4": {"MXFP4A16": MLPS},
    "mxfp4-among-fp8": {"FP8": MIXERS, "MXFP4A16": MLPS},
    "int4": {"W4A16": f"{MIXERS}|{DELTA_GATES}|lm_head", "W4A16_ASYM": MLPS},
    "int4-among-fp8": {"FP8": MIXERS, "W4A16": MLPS},
}


def as_linear_modules(weights):
    """The package quantises only these, so llm-compressor too takes stacked experts apart."""
    root = torch.nn.Module()
    for name, weight in weights.items():
        *path, leaf, _ = name.split(".")
        parent = root
        for step in path:
            if not hasattr(parent, step):
                parent.add_module(step, torch.nn.Module())
            parent = getattr(parent, step)
        parent.add_module(leaf, torch.nn.Linear(*reversed(weight.shape), bias=False))
        getattr(parent, leaf).weight.data.copy_(weight)
    return root


def calibrate(module):
    """The package leaves it to its caller to find each block's range."""
    arguments, weight = module.quantization_scheme.weights, module.weight.data
    rows, cols = {
        "tensor": weight.shape,
        "channel": (1, weight.shape[1]),
        "block": arguments.block_structure,
    }.get(arguments.strategy) or (1, arguments.group_size)
    maxima, factor = block_maxima(weight, rows, cols), None
    if hasattr(module, "weight_global_scale"):
        largest = with_headroom(maxima.amax())
        factor = quantization.utils.generate_gparam(-largest, largest)
        module.weight_global_scale.data.copy_(factor)
    elif arguments.num_bits == 8:
        maxima = with_headroom(maxima)
    minima = -maxima if arguments.symmetric else -maxima * (1 + torch.rand_like(maxima))
    scales, zeros = quantization.utils.calculate_qparams(minima, maxima, arguments, factor)
    if not arguments.symmetric:
        module.weight_zero_point.data.copy_(zeros)
    module.weight_scale.data.copy_(scales.view_as(module.weight_scale))
    for name, parameter in module.named_parameters():
        if name.startswith("input_") and name.endswith("scale"):
            parameter.data.fill_(1)


def decompress(module):
    """The package's decompress_module computes NVFP4 in BF16, so its parts are called for FP32."""
    if not hasattr(module, "weight_global_scale"):
        compressors.decompress_module(module)
        return module.weight.data
    rows, pairs = module.weight_packed.shape
    return quantization.dequantize(
        compressors.unpack_fp4_from_uint8(module.weight_packed, rows, 2 * pairs, torch.float32),
        module.weight_scale.float(),
        args=module.quantization_scheme.weights,
        global_scale=module.weight_global_scale,
    ).detach()


def write_with_package(schemes, out):
    """Returns the model, with the weights that the package reads back."""
    torch.manual_seed(0)
    model = random_model(published_config(VARIANTS["qwen3.5-moe"]))
    weights = named_weights(model, MULTIMODAL)
    targets = {
        scheme: [name.removesuffix(".weight") for name in weights if matches(pattern, name)]
        for scheme, pattern in schemes.items()
    }
    chosen = [f"{module}.weight" for modules in targets.values() for module in modules]
    chosen = {name: weights.pop(name) for name in chosen}
    tree = as_linear_modules(chosen)
    config = quantization.QuantizationConfig(config_groups=targets)
    quantization.apply_quantization_config(tree, config)
    for name in chosen:
        calibrate(tree.get_submodule(name.removesuffix(".weight")))

    compressor = package.ModelCompressor.from_pretrained_model(tree)
    compressor.compress_model(tree)
    write_folder(out, config_of(model, MULTIMODAL), as_stored(weights) | tree.state_dict())
    compressor.update_config(out)
    for name, weight in chosen.items():
        values = decompress(tree.get_submodule(name.removesuffix(".weight")))
        assert 0 < (values - weight).norm() < 0.2 * weight.norm()
        weight.copy_(values)
    return model


@pytest.mark.parametrize("name", SCHEMES)
def test_what_the_package_wrote_agrees(name, device, tmp_path, report):
    oracle = Oracle(tmp_path, write_with_package(SCHEMES[name], tmp_path))
    with serve(tmp_path, device) as server:
        reply = ask(server, completion(random_ids(200, seed=0), 60, echo=True))
    assert "kept as BF16" not in server.log, server.log
    report(oracle.assert_parity([reply]))


@pytest.mark.parametrize(
    ("schemes", "named"),
    [
        ({"W8A16": MLPS}, "weight_packed.*4 bits"),
        ({"W8A8": MLPS}, '"int-quantized"'),
    ],
    ids=["packed-int8", "int8"],
)
def test_the_package_s_other_formats_are_refused_by_name(schemes, named, tmp_path):
    write_with_package(schemes, tmp_path)
    assert_refused(tmp_path, named)
