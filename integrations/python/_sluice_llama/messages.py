"""How the launcher speaks. Standard output is the program's, so all of this goes to stderr."""

import sys


class SetupError(RuntimeError):
    """Sluice cannot run in this llama.cpp. The message says why, and what to do."""


def say(text: str) -> None:
    print(f"sluice-llama: {text}", file=sys.stderr, flush=True)
