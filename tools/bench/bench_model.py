"""The command-line options by which a benchmark is told which model to serve."""

import argparse
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gguf_mixes import MIXES
from synth_shapes import SHAPES


def add_model_options(parser: argparse.ArgumentParser, default_shapes: str) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--shapes",
        default=default_shapes,
        help=f"serve random weights, written to /dev/shm, in the shapes of {', '.join(SHAPES)} or "
        "a folder's config.json (default: %(default)s)",
    )
    source.add_argument("--model", help="serve this folder or Hugging Face id instead")
    parser.add_argument("--gguf", choices=MIXES, help="write the shapes as a GGUF file of this mix")
    parser.add_argument("--layers", type=int, help="with --gguf, only so many")
    parser.add_argument(
        "--flags",
        type=shlex.split,
        action="extend",
        default=[],
        help="more flags for sluice serve, as in --flags=--max-prefill-length=4096",
    )


def describe_model(options: argparse.Namespace) -> str:
    layers = options.layers and f"{options.layers} layers"
    made = filter(None, [options.shapes, options.gguf, layers, "random weights"])
    return str(options.model or ", ".join(made))


@contextmanager
def model_folder(options: argparse.Namespace) -> Iterator[Path]:
    if (options.gguf and options.model) or (options.layers and not options.gguf):
        raise SystemExit("--gguf goes with --shapes, and --layers with --gguf")
    if options.model is None:
        with tempfile.TemporaryDirectory(prefix="sluice-bench-", dir="/dev/shm") as folder:
            model, script, flags = Path(folder), "synth_checkpoint.py", []
            if options.gguf:
                model, script = model / "model.gguf", "synth_gguf.py"
                flags = [f"--mix={options.gguf}", f"--layers={options.layers or 0}"]
            # In a process of its own, which gives all its GPU memory back before the server starts.
            command = [sys.executable, str(Path(__file__).with_name(script)), options.shapes]
            if status := subprocess.run([*command, model, *flags], stdout=sys.stderr).returncode:
                raise SystemExit(status)
            yield model
    elif Path(options.model).exists():
        yield Path(options.model)
    else:
        from huggingface_hub import snapshot_download

        files = ["*.json", "*.jinja", "model*.safetensors"]
        yield Path(snapshot_download(options.model, allow_patterns=files))
