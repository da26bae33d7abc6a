#!/usr/bin/env python3
"""Start Sluice, time it until it is healthy, run serve_bench.py's cases and print JSON."""

import argparse
import asyncio
import json
import sys
import time

import serve_bench
from bench_model import add_model_options, describe_model, model_folder
from cpu_bench import measure_bandwidth
from server import Server


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    serve_bench.add_cases(parser)
    parser.add_argument("--device", default="auto", choices=["auto", "cuda", "cpu"])
    add_model_options(parser, default_shapes="qwen3-4b")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    flags = ["--served-model-name", "bench", "--device", options.device, *options.flags]
    with model_folder(options) as folder, Server(folder, *flags) as server:
        ready = time.monotonic() - server.started
        setup = {"model": describe_model(options), "device": server.request("/health")[1]["device"]}
        cases = options.cases or list(serve_bench.CASES)
        try:
            figures = asyncio.run(serve_bench.measure(server.port, cases))
        finally:
            print(server.log, file=sys.stderr)
        experts = server.request("/v1/stats")[1]["experts"]
    if experts and experts["strategy"] != "fused":
        setup |= {"experts": experts, "host_memory": measure_bandwidth()}
    print(json.dumps(setup | {"ready_s": round(ready, 2)} | figures))


if __name__ == "__main__":
    main()
