#!/usr/bin/env python3
"""Write a full-size checkpoint with random weights, in the real on-disk layout.

    synth_checkpoint.py SHAPES OUT_DIR [useless | predictable [MULTIPLE]]

SHAPES is a name from synth_shapes.py, such as qwen3-4b, or a folder that holds a real config.json:
Llama, Mistral, Qwen2, Qwen3, Qwen3-Next, Qwen3.5, Gemma 4, Nemotron-H or Jamba, in ModelOpt's FP8
and NVFP4, block FP8, AWQ or BF16, or gpt-oss in MXFP4 or BF16. Any engine loads the result as it
would the original, so speeds compare; the text it writes is noise. The tokenizer maps one ASCII
character to one token. Qwen3.5 has its vision tower. It and Qwen3-Next can have an MTP layer: see
synth_mtp.py.
"""

import json
import shutil
import sys
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import synth_dense
import synth_gemma4
import synth_gpt_oss
import synth_mamba
import synth_mtp
import synth_qwen3_5
import synth_tower
import torch
from safetensors.torch import save_file
from synth_shapes import SHAPES
from synth_tokenizer import SPECIAL_TOKENS, write_tokenizer
from synth_weights import Config, Tensors

FAMILIES = {
    **dict.fromkeys(["llama", "mistral", "qwen2", "qwen3"], synth_dense),
    **dict.fromkeys(["qwen3_5", "qwen3_5_moe", "qwen3_next"], synth_qwen3_5),
    **dict.fromkeys(["nemotron_h", "jamba"], synth_mamba),
    "gpt_oss": synth_gpt_oss,
    "gemma4": synth_gemma4,
}
# Filling fresh pages of a file is the slow part, and it scales with threads.
WRITERS = 8


def generate_shards(config: Config) -> Iterator[Tensors]:
    """One for each layer, one for the embeddings, the last norm and the head, and a tower's."""
    family = FAMILIES[config["model_type"]]
    c, quant = config.get("text_config", config), config.get("quantization_config", {})
    for index in range(c["num_hidden_layers"]):
        yield family.layer(c, quant, index)
    yield family.ends(c, quant)
    if synth_tower.has_tower(config):
        yield synth_tower.tower(config["vision_config"])


def write_shard(tensors: Tensors, path: Path) -> None:
    save_file({name: tensor.cpu() for name, tensor in tensors.items()}, path, {"format": "pt"})


def write_weights(config: Config, out: Path) -> None:
    shards = config.get("text_config", config)["num_hidden_layers"] + 1
    shards += synth_tower.has_tower(config)
    weight_map: dict[str, str] = {}
    writes: deque[Future[None]] = deque()
    size = 0
    with ThreadPoolExecutor(WRITERS) as pool:
        for number, tensors in enumerate(generate_shards(config), 1):
            name = f"model-{number:05}-of-{shards:05}.safetensors"
            weight_map |= dict.fromkeys(tensors, name)
            size += sum(tensor.nbytes for tensor in tensors.values())
            writes.append(pool.submit(write_shard, tensors, out / name))
            if len(writes) > WRITERS:
                writes.popleft().result()
        for write in writes:
            write.result()
    listing = {"metadata": {"total_size": size}, "weight_map": weight_map}
    (out / "model.safetensors.index.json").write_text(json.dumps(listing))
    print(f"{out}: {len(weight_map)} tensors, {size / 1e9:.1f} GB")


def write_text_files(config: Config, out: Path) -> None:
    (out / "config.json").write_text(json.dumps(config, indent=1))
    c = config.get("text_config", config)
    # The special tokens start at the config's end-of-sequence id if they can, and else come last.
    end, last = c.get("eos_token_id"), c["vocab_size"] - len(SPECIAL_TOKENS)
    if not (isinstance(end, int) and 256 <= end <= last):
        end = last
    marker_ids = []
    if synth_tower.has_tower(config):
        marker_ids = [config[key] for key in synth_tower.MARKER_KEYS]
        synth_tower.write_processor(config["vision_config"], out)
    write_tokenizer(out, c["vocab_size"], end, marker_ids)
    sampling = {"do_sample": True, "temperature": 1.0, "top_k": 20, "top_p": 0.95}
    generation = sampling | {"eos_token_id": [end + 2, end]}
    (out / "generation_config.json").write_text(json.dumps(generation))


def read_config(shapes: str) -> Config:
    if shapes in SHAPES:
        return SHAPES[shapes]
    path = Path(shapes) / "config.json"
    if not path.is_file():
        raise SystemExit(f"{shapes} is neither a folder with a config.json nor in {list(SHAPES)}")
    config: Config = json.loads(path.read_bytes())
    if config.get("model_type") not in FAMILIES:
        raise SystemExit(
            f"{path}: model_type {config.get('model_type')} is not in {list(FAMILIES)}"
        )
    return config


def main(shapes: str, out: Path, mtp: str = "", multiple: str = "") -> None:
    torch.manual_seed(0)
    config = read_config(shapes)
    if mtp and (mtp not in synth_mtp.KINDS or FAMILIES[config["model_type"]] is not synth_qwen3_5):
        raise SystemExit(__doc__)
    out.mkdir(parents=True, exist_ok=True)
    for extra in Path(shapes).glob("hf_quant_config.json"):
        shutil.copyfile(extra, out / extra.name)
    write_text_files(config, out)
    write_weights(config, out)
    if mtp:
        synth_mtp.add_mtp(config, out, mtp, float(multiple) if multiple else None)


if __name__ == "__main__":
    if not 3 <= len(sys.argv) <= 5:
        raise SystemExit(__doc__)
    main(sys.argv[1], Path(sys.argv[2]), *sys.argv[3:])
