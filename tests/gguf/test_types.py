"""Each type's planes hold exactly the weights that the gguf package finds in its blocks."""

import runpy
import subprocess

import gguf
import numpy as np
import pytest
from server import BUILD, ROOT

TYPES = "Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2_K Q3_K Q4_K Q5_K Q6_K MXFP4"
TYPES += " IQ4_NL IQ4_XS IQ3_S IQ3_XXS IQ2_S IQ2_XS IQ2_XXS"


@pytest.mark.parametrize("name", TYPES.split())
def test_random_blocks_decode_bit_for_bit(name):
    kind = gguf.GGMLQuantizationType[name]
    blocks = np.random.default_rng(0).integers(
        256, size=(2000, gguf.GGML_QUANT_SIZES[kind][1]), dtype=np.uint8
    )
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(blocks, kind)
    finite = np.isfinite(expected).all(axis=1)
    assert finite.mean() > 0.9
    ours = subprocess.check_output(
        [BUILD / "bin" / "gguf_decoder", name], input=blocks[finite].tobytes()
    )
    np.testing.assert_array_equal(
        np.frombuffer(ours, np.uint32), expected[finite].ravel().view(np.uint32)
    )


def test_the_code_books_are_what_their_script_writes():
    script = runpy.run_path(str(ROOT / "tools" / "write_code_books.py"))
    for name, text in script["files"]().items():
        assert (script["FOLDER"] / name).read_text() == text
