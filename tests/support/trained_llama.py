"""Train a small byte-level Llama on Python's standard library, where no model can be downloaded."""

import re
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import torch
from random_checkpoint import build_model
from tokenizers import pre_tokenizers
from transformers import PreTrainedModel

CONTEXT = 128
CONFIG = {
    "model_type": "llama",
    "vocab_size": 320,
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2 * CONTEXT,
}
# Steps, and sequences in a step.
SCHEDULES = {"cuda": (600, 128), "cpu": (600, 8)}


@dataclass(frozen=True)
class Corpus:
    """Token ids. Whole files are held out."""

    training: torch.Tensor
    held_out: torch.Tensor


def read_corpus() -> Corpus:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    # In a byte-level vocabulary the printable ASCII characters stand for themselves.
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    pieces = {chr(byte): chr(byte) for byte in range(33, 127)} | {" ": "\u0120"}
    ids = torch.full((256,), -1)
    for character, piece in pieces.items():
        ids[ord(character)] = alphabet.index(piece)

    def tokenize(paths: list[Path]) -> torch.Tensor:
        # With the indentation left in, the likeliest way to go on is nearly always a space.
        text = bytearray(re.sub(rb"\s+", b" ", b"".join(path.read_bytes() for path in paths)))
        tokens = ids[torch.frombuffer(text, dtype=torch.uint8).long()]
        return tokens[tokens >= 0]

    held_out = files[::10]
    return Corpus(tokenize([path for path in files if path not in held_out]), tokenize(held_out))


def draw_windows(tokens: torch.Tensor, count: int, length: int = CONTEXT) -> torch.Tensor:
    starts = torch.randint(len(tokens) - length, (count, 1), device=tokens.device)
    return tokens[starts + torch.arange(length, device=tokens.device)]


def bigram_loss(corpus: Corpus, windows: torch.Tensor) -> float:
    """Nats a token for a table that sees only the token before: a model must attend to beat it."""
    pairs = corpus.training[:-1] * 256 + corpus.training[1:]
    counts = pairs.bincount(minlength=256 * 256).view(256, 256) + 0.01
    logprobs = (counts / counts.sum(-1, keepdim=True)).log()
    return -logprobs[windows[:, :-1], windows[:, 1:]].mean().item()


def train(corpus: Corpus, device: str) -> PreTrainedModel:
    """Returns the model on the CPU."""
    steps, batch = SCHEDULES[device]
    model: Any = build_model(CONFIG)
    model.to(device)
    tokens = corpus.training.to(device)
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, max_lr=2e-3, total_steps=steps, pct_start=0.1, cycle_momentum=False
    )
    for _ in range(steps):
        windows = draw_windows(tokens, batch)
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            loss = model(windows, labels=windows, use_cache=False).loss
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    return cast(PreTrainedModel, model.cpu())
