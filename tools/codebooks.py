"""Writes backend/blocks/codebooks.h from the gguf package. With --check, compares it instead."""

import argparse
import sys
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from gguf import quants

HEADER = Path(__file__).resolve().parents[1] / "backend/blocks/codebooks.h"
OPENING = """\
// The codebooks of GGUF's formats. They are the work of the ggml authors, and tools/codebooks.py
// generates this file from their gguf package (MIT licence).
//
// kLevels are the values that a weight can have, before its scale. An entry of kGrid stands for
// four or eight consecutive weights, as an index into kLevels for each: that of weight i is in the
// low nibble of byte i, and that of weight 4 + i in the high nibble.
#ifndef SLUICE_BACKEND_BLOCKS_CODEBOOKS_H_
#define SLUICE_BACKEND_BLOCKS_CODEBOOKS_H_

#include <cstdint>

// clang-format off
namespace sluice::codebooks {

"""
CLOSING = """\
}  // namespace sluice::codebooks
// clang-format on

#endif  // SLUICE_BACKEND_BLOCKS_CODEBOOKS_H_
"""


def array(declaration: str, items: Iterable[str]) -> str:
    lines = textwrap.wrap(", ".join(items), 94)
    body = "".join(f"\n      {line}" for line in lines)
    return f"  static constexpr {declaration}[] = {{{body}}};\n"


def levels(values: Iterable[int]) -> str:
    return array("int8_t kLevels", map(str, values))


def grid(format: Any) -> str:
    format.init_grid()
    indices = np.searchsorted(format.grid_map, format.grid.reshape(format.grid_shape))
    weight = np.arange(indices.shape[1])
    entries = (indices << (weight % 4 * 8 + weight // 4 * 4)).sum(axis=1)
    return (
        f"  static constexpr int kWeightsPerEntry = {len(weight)};\n"
        + levels(format.grid_map)
        + array("uint32_t kGrid", (f"0x{entry:08x}" for entry in entries))
    )


def header() -> str:
    books = {"IQ4": levels(quants.IQ4_NL.kvalues), "MXFP4": levels(quants.MXFP4.kvalues)}
    for name in "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S":
        books[name] = grid(getattr(quants, name))
    books["IQ1"] = grid(quants.IQ1_S)
    structs = "".join(f"struct {name} {{\n{body}}};\n\n" for name, body in books.items())
    return OPENING + structs + CLOSING


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    if not parser.parse_args().check:
        HEADER.write_text(header())
    elif HEADER.read_text() != header():
        sys.exit(f"{HEADER} differs from what tools/codebooks.py writes")


if __name__ == "__main__":
    main()
