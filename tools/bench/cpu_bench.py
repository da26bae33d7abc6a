#!/usr/bin/env python3
"""How fast one stream on the CPU reads a dense model's weights, as a share of memory bandwidth.

A run is one whole HTTP request with a prompt of one token, so each token of its reply is one pass
over the weights. The speed is the median of three runs after a warm-up. The bandwidth is the best
of the measurements taken after each run. Prints one JSON object.
"""

import argparse
import json
import statistics
import struct
import subprocess
import time
from pathlib import Path
from typing import Any

from bench_model import add_model_options, describe_model, model_folder
from server import BUILD, Server


def tensor_sizes(folder: Path) -> dict[str, int]:
    sizes = {}
    for path in folder.glob("model*.safetensors"):
        with path.open("rb") as file:
            (length,) = struct.unpack("<Q", file.read(8))
            header = json.loads(file.read(length))
        header.pop("__metadata__", None)
        for name, tensor in header.items():
            begin, end = tensor["data_offsets"]
            sizes[name] = end - begin
    return sizes


def weight_bytes_per_token(folder: Path) -> int:
    """A step reads one row of the embedding table, or all of it if it is also the head."""
    sizes = tensor_sizes(folder)
    has_head = any("lm_head" in name for name in sizes)
    return sum(size for name, size in sizes.items() if not (has_head and "embed_tokens" in name))


def measure_bandwidth() -> Any:
    return json.loads(subprocess.check_output([BUILD / "bin" / "sluice_bandwidth"]))


def measure_tokens_per_second(server: Server, tokens: int) -> float:
    body = {"model": "bench", "prompt": [0], "max_tokens": tokens, "ignore_eos": True}
    sampling = {"temperature": 1.0, "top_k": 20, "top_p": 0.95}
    start = time.perf_counter()
    status, reply = server.request("/v1/completions", body | sampling)
    seconds = time.perf_counter() - start
    if status != 200 or reply["usage"]["completion_tokens"] != tokens:
        raise SystemExit(f"asked for {tokens} tokens, got HTTP {status}: {reply}")
    return tokens / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=64, help="in a reply (default: %(default)s)")
    add_model_options(parser, default_shapes="qwen3-0.6b")
    options = parser.parse_args()

    flags = ["--served-model-name", "bench", "--device", "cpu", *options.flags]
    with model_folder(options) as folder, Server(folder, *flags) as server:
        device = server.request("/health")[1]["device"]
        weight_gb = weight_bytes_per_token(folder) / 1e9
        measure_tokens_per_second(server, options.tokens)
        speeds, bandwidths = [], []
        for _ in range(3):
            speeds.append(measure_tokens_per_second(server, options.tokens))
            bandwidths.append(measure_bandwidth())
    speed = statistics.median(speeds)
    bandwidth = max(bandwidths, key=lambda measured: measured["read_gb_s"])
    figures = {
        "model": describe_model(options),
        "device": device,
        "decode_tok_s": round(speed, 1),
        "weights_gb": round(weight_gb, 3),
        "weights_gb_s": round(speed * weight_gb, 1),
        "memory_gb_s": round(bandwidth["read_gb_s"], 1),
        "memory_threads": bandwidth["threads"],
        "share_of_bandwidth": round(speed * weight_gb / bandwidth["read_gb_s"], 3),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
