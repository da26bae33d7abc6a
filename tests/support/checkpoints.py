"""Any of the tests' checkpoints, by its name."""

from pathlib import Path

from gpt_oss import mxfp4_oracle
from oracle import Oracle
from random_checkpoint import write_random_checkpoint
from recipes import RECIPES, quantised_oracle
from variants import VARIANTS, published_config


def make_oracle(name: str, out: Path, **sizes: object) -> Oracle:
    """`name` is a variant, a recipe or "mxfp4". `sizes` go over its own."""
    if name == "mxfp4":
        return mxfp4_oracle(out, "cpu", **sizes)
    if name in RECIPES:
        return quantised_oracle(name, out, "cpu", 1, **sizes)
    return Oracle(write_random_checkpoint(published_config(VARIANTS[name]) | sizes, out))
