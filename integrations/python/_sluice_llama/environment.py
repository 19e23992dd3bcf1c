"""Where the backend is, and the variables that load it."""

import sys
from collections.abc import Mapping
from pathlib import Path

from .messages import SetupError

BACKEND = (
    Path(__file__)
    .absolute()
    .with_name("ggml-sluice.dll" if sys.platform == "win32" else "libggml-sluice.so")
)


def backend() -> Path:
    if not BACKEND.is_file():
        raise SetupError(
            f"this installation has no {BACKEND.name}, which is built only on Linux and Windows"
        )
    return BACKEND


def settings(environment: Mapping[str, str]) -> dict[str, str]:
    """What to change in `environment`, so that every process that inherits it loads Sluice."""
    path = backend()
    if set(str(path)) & set(":;$"):
        raise SetupError(
            f"the dynamic loader cannot read {path}, whose name has one of : ; $ in it; "
            "install Sluice in another folder"
        )
    added = {"LD_PRELOAD": str(path)}
    if " " in str(path):  # which would end an entry of LD_PRELOAD
        added = {"LD_PRELOAD": path.name, "LD_LIBRARY_PATH": str(path.parent)}
    # A program built with AddressSanitizer would refuse to start after a preloaded library.
    added["ASAN_OPTIONS"] = "verify_asan_link_order=0"
    changed = {}
    for name, entry in added.items():
        present = environment.get(name, "")
        has_it = entry in present.split(":")
        changed[name] = present if has_it else ":".join(filter(None, [present, entry]))
    return changed
