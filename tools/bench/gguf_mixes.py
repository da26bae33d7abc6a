"""GGUF's types as random blocks, and which of them a quantiser gives each matrix."""

import functools
import random
from collections.abc import Iterator
from itertools import cycle
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Kind(NamedTuple):
    number: int
    weights: int  # Of a block.
    size: int
    # Where a block has its FP16 numbers, and values that make weights of about 1 around 0.
    halves: dict[int, float]


KINDS = {
    "Q8_0": Kind(8, 32, 34, {0: 1 / 73.8}),
    "Q4_0": Kind(2, 32, 18, {0: 1 / 4.61}),
    "Q4_1": Kind(3, 32, 20, {0: 1 / 4.61, 2: -7.5 / 4.61}),
    "Q5_0": Kind(6, 32, 22, {0: 1 / 9.24}),
    "Q5_1": Kind(7, 32, 24, {0: 1 / 9.24, 2: -15.5 / 9.24}),
    "Q2_K": Kind(10, 256, 84, {80: 1 / 13.8, 82: 1.5 / 13.8}),
    "Q3_K": Kind(11, 256, 110, {108: 1 / 43.3}),
    "Q4_K": Kind(12, 256, 144, {0: 1 / 258, 2: 7.5 / 258}),
    "Q5_K": Kind(13, 256, 176, {0: 1 / 529, 2: 15.5 / 529}),
    "Q6_K": Kind(14, 256, 210, {208: 1 / 1370}),
    "IQ4_XS": Kind(23, 256, 136, {0: 1 / 1240}),
    "IQ4_NL": Kind(20, 32, 18, {0: 1 / 67.2}),
    "IQ3_S": Kind(21, 256, 110, {0: 1 / 141}),
    "IQ3_XXS": Kind(18, 256, 98, {0: 1 / 142}),
    "IQ2_S": Kind(22, 256, 82, {0: 1 / 56.4}),
    "IQ2_XS": Kind(17, 256, 74, {0: 1 / 55.9}),
    "IQ2_XXS": Kind(16, 256, 66, {0: 1 / 53.2}),
}
# So many blocks repeat through a matrix. It is a prime, so that no two rows of a head are alike.
POOL_BLOCKS = 262_147

# For a role, how many of its matrices have each type. "" stands for all other roles.
Mix = dict[str, dict[str, int]]
HEAD: Mix = {"output": {"Q6_K": 1}}
GATES: Mix = {role: {"Q8_0": 1} for role in ("ssm_alpha", "ssm_beta")}
FINER = {"Q4_K": 1, "Q6_K": 1}
Q4_K_M: Mix = HEAD | {"": {"Q4_K": 1}, "attn_v": FINER, "ffn_down": FINER, "ffn_down_exps": FINER}
# The totals of each type are those of unsloth's Qwen3.8-27B. Their division by role is a guess.
DENSE_UD_Q4_K_XL: Mix = (HEAD | GATES) | {
    "token_embd": {"Q4_K": 1},
    "ffn_gate": {"IQ4_XS": 31, "Q4_K": 20, "Q5_K": 8, "IQ4_NL": 3, "Q3_K": 1, "IQ3_S": 1},
    "ffn_up": {"IQ4_XS": 31, "Q4_K": 20, "Q5_K": 8, "IQ4_NL": 3, "Q3_K": 2},
    "ffn_down": {"Q5_K": 40, "Q6_K": 16, "IQ4_XS": 8},
    "attn_qkv": {"Q5_K": 32, "Q4_K": 16},
    "attn_gate": {"Q5_K": 36, "Q4_K": 12},
    "ssm_out": {"Q5_K": 36, "Q6_K": 12},
    "attn_q": {"Q5_K": 16},
    "attn_k": {"Q6_K": 12, "Q5_K": 4},
    "attn_v": {"Q6_K": 10, "Q8_0": 6},
    "attn_output": {"Q5_K": 11, "Q6_K": 5},
}
MOE_UD_Q4_K_XL: Mix = {
    "": {"Q8_0": 1},
    "ffn_gate_exps": {"Q4_K": 1},
    "ffn_up_exps": {"Q4_K": 1},
    "ffn_down_exps": {"Q5_K": 37, "Q6_K": 3},
}
MIXES = ["Q4_K_M", "UD-Q4_K_XL", *KINDS]


def find_mix(name: str, has_experts: bool) -> Mix:
    """A type's name stands for that type everywhere but in the head and the delta nets' gates."""
    if name == "UD-Q4_K_XL":
        return MOE_UD_Q4_K_XL if has_experts else DENSE_UD_Q4_K_XL
    return Q4_K_M if name == "Q4_K_M" else HEAD | GATES | {"": {name: 1}}


def deal(counts: dict[str, int], seed: str) -> Iterator[str]:
    """The types for one role's matrices, layer by layer."""
    names = [name for name, count in counts.items() for _ in range(count)]
    random.Random(seed).shuffle(names)
    return cycle(names)


@functools.cache
def random_blocks(name: str, deviation: float, count: int) -> NDArray[np.uint8]:
    kind = KINDS[name]
    words = np.random.PCG64(kind.number).random_raw(count * kind.size // 8 + 1)
    blocks: NDArray[np.uint8] = words.view(np.uint8)[: count * kind.size]
    for offset, value in kind.halves.items():
        blocks.view(np.float16)[offset // 2 :: kind.size // 2] = value * deviation
    return blocks
