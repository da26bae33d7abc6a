#!/usr/bin/env python3
"""Write the tables of GGUF's IQ types into kernels/formats/gguf, from the gguf package."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gguf import quants

FOLDER = Path(__file__).resolve().parent.parent / "kernels" / "formats" / "gguf"
BOOKS: dict[str, Any] = {
    "Iq2Xxs": quants.IQ2_XXS,
    "Iq2Xs": quants.IQ2_XS,
    "Iq2S": quants.IQ2_S,
    "Iq3Xxs": quants.IQ3_XXS,
    "Iq3S": quants.IQ3_S,
}
NOTICE = "// Written by tools/write_code_books.py.\n"
HEADER = """\
// An entry of a book has a nibble for each of its 8 or 4 columns, lowest first. With the column's
// sign as its highest bit, that is an index into the type's values.
#pragma once

#include <array>
#include <cstdint>

namespace sluice {

using CodeValues = std::array<int8_t, 16>;
"""


def entries(book: Any) -> list[int]:
    book.init_grid()
    nibbles = np.searchsorted(book.grid_map, book.grid.reshape(book.grid_shape))
    return [sum(int(nibble) << 4 * i for i, nibble in enumerate(entry)) for entry in nibbles]


def values(name: str, numbers: Sequence[int]) -> str:
    return f"inline constexpr CodeValues k{name}Values =\n    {{{', '.join(map(str, numbers))}}};\n"


def files() -> dict[str, str]:
    header = NOTICE + HEADER + "\n// clang-format off\n" + values("Iq4", quants.IQ4_NL.kvalues)
    source = NOTICE + '#include "kernels/formats/gguf/code_books.h"\n\nnamespace sluice {\n'
    source += "\n// clang-format off"
    for name, book in BOOKS.items():
        magnitudes = [*book.grid_map, *[0] * (8 - len(book.grid_map))]
        words = [f"0x{entry:0{book.grid_shape[1]}X}," for entry in entries(book)]
        declaration = f"const std::array<uint32_t, {len(words)}> k{name}Book"
        header += "\n" + values(name, magnitudes + [-magnitude for magnitude in magnitudes])
        header += f"extern {declaration};\n"
        each = 96 // (len(words[0]) + 1)
        lines = [" ".join(words[i : i + each]) for i in range(0, len(words), each)]
        source += f"\n{declaration} = {{\n" + "".join(f"    {line}\n" for line in lines) + "};\n"
    end = "// clang-format on\n\n}  // namespace sluice\n"
    return {"code_books.h": header + end, "code_books.cc": source + end}


if __name__ == "__main__":
    for file, text in files().items():
        (FOLDER / file).write_text(text)
