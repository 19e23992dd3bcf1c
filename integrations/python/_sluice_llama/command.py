"""sluice-llama: runs a llama.cpp program with Sluice."""

import argparse
import os
import shutil
import signal
import sys
from pathlib import Path
from typing import NoReturn

from . import cache, compiler
from .cache import Backend
from .host import Host, find_host
from .messages import SetupError, say

# As env and the shell have them, so that they are not mistaken for the program's own.
CANNOT_SET_UP, NOT_FOUND = 125, 127


def parse(arguments: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """Returns the launcher's options, and the program's command line, exactly as it was given."""
    parser = argparse.ArgumentParser(
        prog="sluice-llama",
        usage="%(prog)s [--source DIR] PROGRAM [ARGUMENT ...]\n"
        "       %(prog)s [--source DIR] --check PROGRAM [-m MODEL]",
        description="Runs a llama.cpp program, such as llama-server, with Sluice.",
        allow_abbrev=False,
    )
    parser.add_argument("--source", type=Path, metavar="DIR", help="the program's llama.cpp source")
    parser.add_argument(
        "--check",
        action="store_true",
        help="say what was found, and with -m which tensors Sluice would decline; run nothing",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    command = options.command[options.command[:1] == ["--"] :]
    if not command:
        parser.error("name a program, such as llama-server")
    return options, command


def check(program: Path, host: Host, backend: Backend, arguments: list[str]) -> None:
    # Other arguments are the program's, so that --check can go before any command line.
    pairs = zip(arguments, [*arguments[1:], None], strict=False)
    models = [value for name, value in pairs if name in ("-m", "--model")]
    if None in models:
        raise SetupError("-m needs the path of a model")
    model = Path(str(models[-1])) if models else None
    facts = cache.trial(host, backend.folder, model).facts
    version, commit = cache.identify(host)
    lines = {
        "program": program,
        "ggml": f"{version}, commit {commit}, in {host.base.parent}",
        "CPU backend": "linked in" if facts["linked"] else "loaded at run time",
        "threads": "OpenMP's, shared with ggml" if facts["shares_openmp"] else "ggml's own",
        "headers": f"{backend.origin}; their layouts match",
        "backend": backend.path,
        "instruction set": facts["instruction_set"],
    }
    for name, value in lines.items():
        print(f"{name + ':':17}{value}")
    if model is None:
        return
    declined = sum(map(len, facts["declined"].values()))
    print(f"Sluice would decline {declined} of the {facts['tensors']} tensors of {model}")
    for format, names in facts["declined"].items():
        print(f"  It has no {format}: {', '.join(names)}")


def environment_for(backend: Backend) -> dict[bytes, bytes]:
    # Not os.environ, to which Python may have added a locale.
    entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    environment = dict(entry.partition(b"=")[::2] for entry in entries if entry)

    def append(name: bytes, value: str | Path) -> None:
        environment[name] = b":".join(filter(None, [environment.get(name), os.fsencode(value)]))

    other = environment.get(b"GGML_BACKEND_PATH", b"")
    if other.endswith(compiler.BACKEND.encode()):  # left over from a backend built by hand
        del environment[b"GGML_BACKEND_PATH"]
    elif other and not backend.facts["linked"]:
        raise SetupError(
            f"GGML_BACKEND_PATH names {os.fsdecode(other)}, but this llama.cpp can load Sluice "
            "only through that variable; unset it"
        )
    if not backend.facts["linked"]:
        # A program that loads its CPU backend at run time then reads this.
        environment[b"GGML_BACKEND_PATH"] = os.fsencode(backend.path)
        return environment
    environment[b"SLUICE_PRELOADED_BACKEND"] = os.fsencode(backend.path)
    # A path in LD_PRELOAD cannot hold a space.
    append(b"LD_PRELOAD", compiler.PRELOAD)
    append(b"LD_LIBRARY_PATH", backend.folder)
    return environment


def replace_process(program: Path, command: list[str], backend: Backend) -> NoReturn:
    """The program takes over this process, so signals reach it, and its status is the caller's."""
    environment = environment_for(backend)
    for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execve(program, command, environment)


def main() -> int:
    options, command = parse(sys.argv[1:])
    if (found := shutil.which(command[0])) is None:
        say(f'there is no program "{command[0]}"; give its path, or add its folder to PATH')
        return NOT_FOUND
    program = Path(found).absolute()
    try:
        host = find_host(program)
        backend = cache.get_backend(host, options.source)
        if not options.check:
            replace_process(program, command, backend)
        check(program, host, backend, command[1:])
    except (SetupError, OSError) as error:
        say(str(error))
        return CANNOT_SET_UP
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0
