"""For tests of folders that the server must refuse."""

import json
import re
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from server import SLUICE, Server


def refusal(folder: Path, device: str = "cpu", executable: Path = SLUICE) -> str:
    """The server's output, less the folder's path, which holds the test's name."""
    server = Server(folder, "--device", device, executable=executable)
    try:
        status = server.process.wait(60)
    finally:
        server.stop()
    assert status > 0, server.log
    assert "Check failed" not in server.log
    return server.log.replace(str(folder), "")


def assert_refused(folder: Path, *patterns: str) -> str:
    """One line has all the patterns. Returns the server's output."""
    log = refusal(folder)
    assert any(all(re.search(p, line) for p in patterns) for line in log.splitlines()), log
    return log


def change_config(folder: Path, **changes: object) -> None:
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def change_tensors(folder: Path, changes: dict[str, torch.Tensor | None]) -> None:
    """None removes a tensor."""
    path = folder / "model.safetensors"
    tensors = load_file(path) | changes
    path.write_bytes(save({name: t for name, t in tensors.items() if t is not None}))
