"""The version of a pickled model's format, which is checked before any of Sluice's parts is read.

A pickle names the two functions here, so they keep their names and places in every release. A
change to anything else that it names or holds needs a new VERSION, and a reader such as _format_1.
"""

from collections.abc import Callable
from typing import Any

VERSION = 2


def check(version: int) -> None:
    if not 1 <= version <= VERSION:
        raise RuntimeError(
            f"this model was pickled in Sluice's format {version}, but this release reads formats "
            f"1 to {VERSION}; save its state_dict() with the release that wrote it"
        )


def load(checked: None, reader: Callable[..., Any], *arguments: Any) -> Any:
    return reader(*arguments)


class _Stamp:
    def __reduce__(self) -> Any:
        return check, (VERSION,)


def reduced(reader: Callable[..., Any], *arguments: Any) -> tuple[Any, Any]:
    """For __reduce_ex__. Arguments are unpickled in order, so the check comes first."""
    return load, (_Stamp(), reader, *arguments)
