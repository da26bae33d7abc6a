"""Small checkpoints of DeepSeek-V4, GLM-5.3 and Kimi-K3 as each publisher writes them, and their
oracles, which load the same values under the same names."""

import copy
import re
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import quantisers as q
import torch
import transformers
from frontier_tensors import random_tensors
from layouts import Tensors, write_folder
from oracle import Oracle
from recipes import MODELOPT_NVFP4, QWEN_FP8
from transformers.integrations.mxfp4 import convert_moe_packed_tensors
from variants import Config

SMALL = {"vocab_size": 1024, "hidden_size": 256, "max_position_embeddings": 4096}
SMALL |= {"q_lora_rank": 128, "moe_intermediate_size": 128}
# With few heads many pools would score exactly 0, and the oracles break such ties unevenly.
INDEXER = {"index_n_heads": 32, "index_head_dim": 64}
DEEPSEEK = (
    SMALL
    | INDEXER
    | {
        "architectures": ["DeepseekV4ForCausalLM"],
        "model_type": "deepseek_v4",
        "num_hidden_layers": 3,
        "compress_ratios": [0, 4, 128, 0],
        "num_hash_layers": 1,
        "num_nextn_predict_layers": 1,
        "num_attention_heads": 4,
        "head_dim": 128,
        "qk_rope_head_dim": 32,
        "o_groups": 2,
        "o_lora_rank": 128,
        "sliding_window": 24,
        "index_topk": 24,
        "n_routed_experts": 12,
        "num_experts_per_tok": 6,
        "moe_intermediate_size": 256,
        "swiglu_limit": 1.5,
        "rope_theta": 10000,
        "compress_rope_theta": 160000,
        "rope_scaling": {"type": "yarn", "factor": 16, "original_max_position_embeddings": 256},
    }
)
KDA = {"num_heads": 2, "head_dim": 128, "short_conv_kernel_size": 4, "gate_lower_bound": -5.0}
MLA = {"num_attention_heads": 4, "num_key_value_heads": 4, "kv_lora_rank": 128, "v_head_dim": 128}
GLM = {
    "architectures": ["Glm5NextForConditionalGeneration"],
    "model_type": "glm5_next",
    "vision_config": {
        "depth": 0,
        "hidden_size": 16,
        "num_heads": 1,
        "out_hidden_size": 16,
        "projection_intermediate_size": 16,
    },
    "text_config": SMALL
    | INDEXER
    | MLA
    | {
        "num_hidden_layers": 3,
        "layer_types": ["linear_attention", "deepseek_sparse_attention", "linear_attention"],
        "mlp_layer_types": ["dense", "sparse", "sparse"],
        "num_nextn_predict_layers": 1,
        "linear_attn_config": KDA,
        "qk_nope_head_dim": 64,
        "qk_rope_head_dim": 0,
        "index_kpool": 4,
        "index_topk": 128,
        "intermediate_size": 384,
        "n_routed_experts": 12,
        "num_experts_per_tok": 8,
        "swiglu_limit": 1.5,
        "pad_token_id": None,
    },
}
KIMI = {
    "architectures": ["KimiK3ForConditionalGeneration"],
    "model_type": "kimi_k3",
    "text_config": SMALL
    | MLA
    | {
        "num_hidden_layers": 3,
        "attn_res_block_size": 2,
        "linear_attn_config": KDA | {"kda_layers": [1, 3], "use_full_rank_gate": True},
        "qk_nope_head_dim": 64,
        "qk_rope_head_dim": 32,
        "mla_use_output_gate": True,
        "hidden_act": "situ",
        "activation_situ_beta": 1.5,
        "activation_situ_linear_beta": 2.5,
        "intermediate_size": 384,
        "first_k_dense_replace": 1,
        "num_experts": 20,
        "num_experts_per_token": 16,
        "num_shared_experts": 2,
        "routed_expert_hidden_size": 128,
        "latent_moe_use_norm": True,
        "rms_norm_eps": 1e-5,
    },
}


def deepseek_fp8(weight: torch.Tensor) -> q.Quantised:
    exponents = (q.with_headroom(q.block_maxima(weight, 128, 128)) / q.E4M3_MAX).log2().ceil()
    spread = exponents.exp2().repeat_interleave(128, 0).repeat_interleave(128, 1)[: len(weight)]
    elements = (weight / spread).to(q.E4M3)
    scale = (exponents + 127).to(torch.uint8).view(torch.float8_e8m0fnu)
    return {"weight": elements, "scale": scale}, elements.float() * spread


def mxfp4(weight: torch.Tensor, by_deepseek: bool) -> q.Quantised:
    blocks, scales = q.mxfp4(weight)
    values = convert_moe_packed_tensors(blocks[None], scales[None], dtype=torch.float32)[0].T
    packed = blocks.flatten(1)
    if by_deepseek:
        return {
            "weight": packed.view(torch.int8),
            "scale": scales.view(torch.float8_e8m0fnu),
        }, values
    return {"weight_packed": packed, "weight_scale": scales}, values


@dataclass(frozen=True)
class Release:
    config: Config
    quantization_config: Config = field(default_factory=dict)
    # By patterns for the ends of modules' names. The first that matches decides.
    quantisers: dict[str, q.Quantiser] = field(default_factory=dict)


ROUTED = r"\.experts\.\d+\.\w+"
DEEPSEEK_DENSE = {r"(attn\.w(q_.|kv|o_.)|wq_b|shared_experts\.w.|[eh]_proj)": deepseek_fp8}
DEEPSEEK_FP4 = {ROUTED: partial(mxfp4, by_deepseek=True)}
RELEASES = {
    "deepseek": Release(DEEPSEEK, QWEN_FP8 | {"scale_fmt": "ue8m0"}, DEEPSEEK_FP4 | DEEPSEEK_DENSE),
    "deepseek-nvidia": Release(
        DEEPSEEK,
        QWEN_FP8 | {"moe_quant_algo": "NVFP4", "quant_algo": "MIXED_PRECISION"},
        {rf"^layers.*{ROUTED}": q.modelopt_nvfp4} | DEEPSEEK_FP4 | DEEPSEEK_DENSE,
    ),
    "glm-zai": Release(
        GLM,
        QWEN_FP8,
        {r"(gate|up|down|q_[ab])_proj|with_mqa": partial(q.qwen_fp8, scale_type=torch.float32)},
    ),
    "glm-nvidia": Release(
        GLM, MODELOPT_NVFP4, {rf"layers\.[0-2]\.mlp({ROUTED}|\.\w+_proj)": q.modelopt_nvfp4}
    ),
    "glm-redhat": Release(
        GLM,
        {"quant_method": "compressed-tensors", "format": "mixed-precision"},
        {rf"layers\.[0-2]\.mlp{ROUTED}": q.compressed_nvfp4, ROUTED: q.compressed_fp8_block},
    ),
    "kimi": Release(
        KIMI,
        {"quant_method": "compressed-tensors", "format": "mxfp4-pack-quantized"},
        {ROUTED: partial(mxfp4, by_deepseek=False)},
    ),
}


def with_text(config: Config, changes: Config) -> Config:
    if "text_config" in config:
        return config | {"text_config": config["text_config"] | changes}
    return config | changes


def load_in_transformers(config: Config, values: Tensors, dtype: torch.dtype) -> Any:
    """It converts the published names itself."""
    kind = getattr(transformers, config["architectures"][0])
    parsed = transformers.AutoConfig.for_model(**copy.deepcopy(config))
    device = next(iter(values.values())).device
    model, report = kind.from_pretrained(
        None,
        config=parsed,
        state_dict=dict(values),
        dtype=dtype,
        output_loading_info=True,
        attn_implementation="eager",
        experts_implementation="eager",
    )
    assert all("visual" in name for name in report["missing_keys"]), report
    return model.to(device).requires_grad_(False).eval()


class InTransformers:
    """In BF16 DeepSeek's mixes types in a product, unless it runs under autocast."""

    def __init__(self, config: Config, values: Tensors, dtype: torch.dtype) -> None:
        self.model, self.dtype = load_in_transformers(config, values, dtype), dtype
        self.device = self.model.device

    def precision(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16)

    def __call__(self, ids: torch.Tensor, **options: Any) -> Any:
        with self.precision():
            return self.model(ids, **options)


class InMlx:
    """transformers has no Kimi-K3."""

    device = torch.device("cpu")

    def __init__(self, config: Config, values: Tensors, dtype: torch.dtype) -> None:
        import mlx.core as mx
        from mlx_lm.models import kimi_k3

        mx.disable_compile()  # Its generated code needs a C++ compiler that suits it.
        self.model = kimi_k3.Model(kimi_k3.ModelArgs.from_dict(copy.deepcopy(config)))
        kind = mx.bfloat16 if dtype == torch.bfloat16 else mx.float32
        casts = self.model.cast_predicate
        arrays = {name: mx.array(value.cpu().numpy()) for name, value in values.items()}
        arrays = {name: each.astype(kind) if casts(name) else each for name, each in arrays.items()}
        self.model.load_weights(list(self.model.sanitize(arrays).items()), strict=True)
        self.model.eval()

    def __call__(self, ids: torch.Tensor, logits_to_keep: int, **_: Any) -> Any:
        import mlx.core as mx
        import numpy

        gather_mm = mx.gather_mm

        def in_any_type(x: Any, weights: Any, **options: Any) -> Any:
            """On the CPU, MLX has the experts' product only in FP32."""
            return gather_mm(x.astype(mx.float32), weights.astype(mx.float32), **options).astype(
                x.dtype
            )

        with mock.patch.object(mx, "gather_mm", in_any_type):
            logits = self.model(mx.array(ids.numpy()))[:, -logits_to_keep:].astype(mx.float32)
        return SimpleNamespace(logits=torch.from_numpy(numpy.array(logits)))


class FrontierOracle(Oracle):
    def __init__(self, folder: Path, config: Config, values: Tensors) -> None:
        self.config, self.values = config, values
        self.kind: Any = InMlx if config["model_type"] == "kimi_k3" else InTransformers
        super().__init__(folder, self.kind(config, values, torch.float32))

    @cached_property
    def bf16(self) -> Any:
        return self.kind(self.config, self.values, torch.bfloat16)

    def rounded_cache(self, model: Any) -> None:
        """The CPU back end keeps latent rows in FP32."""

    def misreading(self, **changes: Any) -> "FrontierOracle":
        return FrontierOracle(self.folder, with_text(self.config, changes), self.values)


def frontier_oracle(name: str, out: Path, device: str = "cpu", **sizes: Any) -> FrontierOracle:
    """`sizes` go over the release's own."""
    release = RELEASES[name]
    config = with_text(release.config, sizes)
    torch.manual_seed(0)
    values, stored = random_tensors(config, device), {}
    for tensor, value in values.items():
        module = tensor.removesuffix(".weight")
        ends = (end for end in release.quantisers if re.search(f"({end})$", module))
        if end := next(ends, None):
            parts, values[tensor] = release.quantisers[end](value)
            stored |= {f"{module}.{part}": each for part, each in parts.items()}
        else:
            stored[tensor] = value.bfloat16() if tensor.endswith("weight") else value
    quantised = {"quantization_config": release.quantization_config}
    # Kimi's lies with the text model.
    published = with_text(config, quantised) if name == "kimi" else config | quantised
    return FrontierOracle(write_folder(out, published, stored), config, values)
