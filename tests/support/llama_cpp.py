"""llama.cpp as the maker of GGUF files. tools/install_llama_cpp.sh installs it.

As a script, this runs its converter on each folder that is named, which gets a model.gguf in FP32,
and with an image processor an mmproj.gguf too.
"""

import json
import os
import re
import struct
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest

HOME = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sluice" / "llama.cpp"


def source() -> Path:
    if not (HOME / "source").is_dir():
        pytest.skip("llama.cpp's converter is absent: run tools/install_llama_cpp.sh")
    return HOME / "source"


def program(name: str, *arguments: object) -> str:
    path = HOME / "programs" / "bin" / name
    if not path.exists():
        pytest.skip("llama.cpp's programs are absent: run tools/install_llama_cpp.sh")
    result = subprocess.run([path, *map(str, arguments)], capture_output=True, check=False)
    assert result.returncode == 0, result.stderr.decode(errors="replace")[-2000:]
    return result.stdout.decode()


def convert(*folders: Path, mtp_apart: bool = False) -> None:
    """In one other process, as the converter has its own version of the gguf package."""
    path = os.pathsep.join([str(source()), str(source() / "gguf-py")])
    command = [sys.executable, __file__, "apart" if mtp_apart else "whole", *map(str, folders)]
    result = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr[-1500:]


def quantise(file: Path, out: Path, recipe: str, *flags: object) -> Path:
    program("llama-quantize", *flags, file, out, recipe, 1)
    return out


def write_even_importance(file: Path, out: Path) -> Path:
    """What the quantiser needs for its smallest types, saying that all columns matter alike."""
    from gguf import GGUFReader

    matrices = [tensor for tensor in GGUFReader(file).tensors if len(tensor.shape) == 2]
    with out.open("wb") as stream:
        stream.write(struct.pack("<i", len(matrices)))
        for matrix in matrices:
            name, cols = matrix.name.encode(), int(matrix.shape[0])
            stream.write(
                struct.pack(f"<i{len(name)}sii{cols}f", len(name), name, 1, cols, *[1] * cols)
            )
    return out


def convert_here(folder: Path, name: str = "model.gguf", with_mtp: bool = True) -> None:
    import gguf
    from conversion import ModelBase, ModelType, get_model_architecture, get_model_class

    settings = ModelBase.load_hparams(folder, False)
    converter: Any = get_model_class(get_model_architecture(settings, ModelType.TEXT))
    if hasattr(converter, "no_mtp"):
        converter.no_mtp = not with_mtp or "mtp_num_hidden_layers" not in settings
        converter.mtp_only = name.startswith("mtp-")
    options = {}
    if settings["model_type"] == "nemotron_h":
        # The keys that transformers adds would make it take the model for one with experts.
        config = json.loads((folder / "config.json").read_text())
        kept = [key for key in config if not re.search("expert|n_group$|topk_group", key)]
        options["hparams"] = {key: config[key] for key in kept}
    model = converter(folder, gguf.LlamaFileType.ALL_F32, folder / name, eager=True, **options)
    if not (folder / "special_tokens_map.json").exists():
        # It knows only published tokenizers, and a random model's has not even a merge.
        def set_vocab() -> None:
            model._set_vocab_gpt2()
            model.gguf_writer.add_token_merges(["#version: 0.2"])

        model.get_vocab_base_pre = lambda _: "gpt-2"
        model.set_vocab = set_vocab
    model.write()
    if (folder / "preprocessor_config.json").exists():
        kind = ModelType.MMPROJ
        converter = get_model_class(get_model_architecture(settings, kind), mmproj=True)
        converter(folder, gguf.LlamaFileType.ALL_F32, folder / "mmproj.gguf", eager=True).write()


if __name__ == "__main__":
    for argument in sys.argv[2:]:
        convert_here(Path(argument), with_mtp=sys.argv[1] == "whole")
        if sys.argv[1] == "apart":
            convert_here(Path(argument), "mtp-F32.gguf")
