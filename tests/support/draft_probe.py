"""Reads an MTP layer's own logits, which no API shows."""

import json
import subprocess
from pathlib import Path

import torch
from replies import random_ids
from server import BUILD

DRAFTS = 3
REPLY_TOKENS = 12

Answer = tuple[list[int], int, list[tuple[int, list[list[float]]]]]


def probe(folder: Path, device: str, prompts: list[list[int]], *slots: int) -> list[Answer]:
    """For each prompt: the reply, its cached tokens, and each round's first position and logits."""
    lines = "".join(" ".join(map(str, [REPLY_TOKENS, *prompt])) + "\n" for prompt in prompts)
    command = [
        str(BUILD / "bin" / "draft_probe"),
        str(folder),
        device,
        str(DRAFTS),
        *map(str, slots),
    ]
    result = subprocess.run(command, input=lines, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    answers: list[Answer] = []
    rounds: list[tuple[int, list[list[float]]]] = []
    for entry in map(json.loads, result.stdout.splitlines()):
        if "reply" in entry:
            answers.append((entry["reply"], entry["cached_tokens"], rounds))
            rounds = []
        elif entry["earlier_drafts"] == 0:
            rounds.append((entry["position"], [entry["logits"]]))
        else:
            rounds[-1][1].append(entry["logits"])
    return answers


def ours_in(answers: list[Answer]) -> torch.Tensor:
    rows = [row for _, _, rounds in answers for _, logits in rounds for row in logits]
    return torch.tensor(rows).log_softmax(-1)


def assert_same_drafts(model: Path, original: Path) -> None:
    ours, expected = (
        ours_in(probe(path, "cpu", [random_ids(20, seed=2)])) for path in (model, original)
    )
    assert len(expected) >= 4
    torch.testing.assert_close(ours, expected, atol=0.01, rtol=0)
