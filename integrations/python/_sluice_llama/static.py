"""Tells the programs that a preloaded library cannot reach."""

import mmap
import struct
from pathlib import Path

from .messages import SetupError

ELF_64 = b"\x7fELF\x02\x01"  # little-endian
PT_INTERP = 3
# A message in every release of ggml.c, which stripping leaves.
GGML = b"not enough space in the context's memory pool"


def has_loader(elf: mmap.mmap) -> bool:
    start, size, count = struct.unpack_from("<Q14xHH", elf, 32)
    return any(
        struct.unpack_from("<I", elf, start + i * size)[0] == PT_INTERP for i in range(count)
    )


def refuse_if_static(program: Path) -> None:
    try:
        with program.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as elf:
            if elf[: len(ELF_64)] != ELF_64 or (has_loader(elf) and elf.find(GGML) < 0):
                return
    except (OSError, ValueError, struct.error):
        return  # it may still run, and if not, exec says why
    raise SetupError(
        f"{program} is linked statically, so Sluice cannot get into it. Use an official release or "
        "Docker image of llama.cpp, or build it with -DBUILD_SHARED_LIBS=ON. If this program is "
        "only a wrapper or a router for one of those, put env before its name"
    )
