"""Small checkpoints that transformers writes, with weights that make every mistake visible."""

import copy
from pathlib import Path

import torch
from synth_tokenizer import write_tokenizer
from tiny_llama import END_OF_TEXT, IM_END
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel
from variants import Config

# Over 1 / sqrt(fan-in). With transformers' own initialisation attention and the output are nearly
# uniform, and a wrong position or mask changes next to nothing.
GAINS = {"q_proj": 1.4, "k_proj": 1.4, "embed_tokens": 2.0, "lm_head": 2.0}


def build_model(config: Config) -> PreTrainedModel:
    """In FP32, with transformers' own initial weights."""
    special_ids: Config = {"bos_token_id": None, "eos_token_id": IM_END}
    # transformers rewrites the nested rope settings in place.
    parsed = AutoConfig.for_model(**copy.deepcopy(config) | special_ids)
    return AutoModelForCausalLM.from_config(parsed, dtype=torch.float32)  # type: ignore


def randomize(model: PreTrainedModel) -> None:
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        module, kind = name.split(".")[-2:]
        if parameter.dim() > 1:
            mean, std = 0.0, GAINS.get(module, 1.0) / parameter.shape[-1] ** 0.5
        else:
            mean, std = (0.0 if kind == "bias" else 1.0), 0.3
        parameter.data.normal_(mean, std, generator=generator)


def save_checkpoint(model: PreTrainedModel, out: Path, sharded: bool = False) -> Path:
    model.save_pretrained(out, max_shard_size="1MB" if sharded else "1GB")
    assert (out / "model.safetensors.index.json").exists() == sharded
    write_tokenizer(out, model.config.vocab_size, END_OF_TEXT)
    return out


def write_random_checkpoint(config: Config, out: Path, sharded: bool = False) -> Path:
    model = build_model(config)
    randomize(model)
    return save_checkpoint(model.to(getattr(torch, config["torch_dtype"])), out, sharded)
