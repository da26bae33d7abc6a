"""Small checkpoints with a vision tower, and transformers as the judge of what they see."""

import copy
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from oracle import Oracle
from PIL import Image
from random_checkpoint import randomize
from synth_tokenizer import write_tokenizer
from tiny_llama import END_OF_TEXT, IM_END
from transformers import AutoConfig, AutoModelForImageTextToText, AutoTokenizer
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil
from variants import EXPERTS, SMALL, VARIANTS, Config, published_config

VISION_START, VISION_END, IMAGE_PAD = range(IM_END + 1, IM_END + 4)
# Heads of the published size. The channels differ, so that their order matters.
TOWER = {
    "depth": 3,
    "hidden_size": 144,
    "num_heads": 2,
    "intermediate_size": 208,
    "num_position_embeddings": 64,
    "out_hidden_size": SMALL["hidden_size"],
}
PROCESSOR = {
    "image_processor_type": "Qwen2VLImageProcessorFast",
    "size": {"shortest_edge": 4096, "longest_edge": 256 * 1024},
    "patch_size": 16,
    "temporal_patch_size": 2,
    "merge_size": 2,
    "image_mean": [0.4, 0.5, 0.6],
    "image_std": [0.3, 0.25, 0.35],
}
QWEN3_VL = SMALL | {
    "num_hidden_layers": 3,
    "num_key_value_heads": 2,
    "head_dim": 128,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [24, 20, 20]},
}
HYBRID_HEADS = {"num_attention_heads": 4, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
TEXT_MODELS: dict[str, Config] = {
    "qwen3_5": published_config(VARIANTS["qwen3.5"]) | HYBRID_HEADS,
    "qwen3_5_moe": published_config(VARIANTS["qwen3.5-moe"]),
    "qwen3_vl": QWEN3_VL,
    "qwen3_vl_moe": QWEN3_VL | EXPERTS | {"moe_intermediate_size": 192},
}


def write_seeing_model(family: str, out: Path) -> Path:
    text = copy.deepcopy(TEXT_MODELS[family]) | {"bos_token_id": None, "eos_token_id": IM_END}
    text.pop("model_type", None)
    deepstack = {"deepstack_visual_indexes": [0, 1]} if "vl" in family else {}
    config = AutoConfig.for_model(
        family,
        text_config=text,
        vision_config=TOWER | deepstack,
        image_token_id=IMAGE_PAD,
        vision_start_token_id=VISION_START,
        vision_end_token_id=VISION_END,
    )
    model = AutoModelForImageTextToText.from_config(config, dtype=torch.float32)
    randomize(model)
    generator = torch.Generator().manual_seed(1)
    for name, parameter in model.model.visual.named_parameters():
        if "norm" in name and name.endswith("weight"):
            parameter.data.normal_(1.0, 0.3, generator=generator)
        elif "patch_embed" in name or "pos_embed" in name:
            deviation = 0.7 if "pos_embed" in name else parameter[0].numel() ** -0.5
            parameter.data.normal_(0.0, min(deviation, 0.7), generator=generator)
        elif "merger" in name and "fc2" in name:
            parameter.data *= 0.25  # About as large as an embedding.
    model.to(torch.bfloat16).save_pretrained(out)
    write_tokenizer(out, SMALL["vocab_size"], END_OF_TEXT, [VISION_START, VISION_END, IMAGE_PAD])
    (out / "preprocessor_config.json").write_text(json.dumps(PROCESSOR))
    return out


class Shown:
    """A model of Qwen's, whose prompts have the first few of these images."""

    def __init__(self, model: Any, features: list[Any]) -> None:
        self.model, self.features = model, features
        self.config, self.device = model.config, model.device

    def __call__(self, ids: torch.Tensor, **options: Any) -> Any:
        is_image = ids == IMAGE_PAD
        shown, left = [], int(is_image.sum())
        for one in self.features:
            if left > 0:
                shown.append(one)
            left -= len(one["pixel_values"]) // 4
        if shown:
            options |= {key: torch.cat([one[key] for one in shown]) for key in shown[0]}
        self.model.model.rope_deltas = None
        return self.model(ids, mm_token_type_ids=is_image.int(), **options)


class SeeingOracle(Oracle):
    """For the replies of one conversation, whose images `show` gives."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.processor = Qwen2VLImageProcessorPil.from_pretrained(folder)
        self.models = [
            AutoModelForImageTextToText.from_pretrained(folder, dtype=dtype)
            for dtype in (torch.float32, torch.bfloat16)
        ]
        self.features: list[Any] = []

    def show(self, images: Sequence[Image.Image]) -> "SeeingOracle":
        self.features = [self.processor(image, return_tensors="pt") for image in images]
        self.fp32, self.bf16 = (Shown(model, self.features) for model in self.models)  # type: ignore
        return self

    def prompt_of(self, messages: list[Config]) -> list[int]:
        text = self.tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True
        )
        lengths = iter(len(one["pixel_values"]) // 4 for one in self.features)
        ids = self.tokenizer(text)["input_ids"]
        return [id_ for id_ in ids for _ in range(next(lengths) if id_ == IMAGE_PAD else 1)]
