"""sluice-llama: runs a command, so that any llama.cpp that it starts uses Sluice."""

import argparse
import errno
import os
import shlex
import shutil
import signal
import sys
from pathlib import Path
from typing import NoReturn

from . import environment
from .messages import SetupError, say
from .static import refuse_if_static

# As env and the shell have them, so that they are not mistaken for the program's own.
CANNOT_SET_UP, NOT_FOUND = 125, 127


def parse(arguments: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """Returns the launcher's options, and the command, exactly as it was given."""
    parser = argparse.ArgumentParser(
        prog="sluice-llama",
        usage="%(prog)s COMMAND [ARGUMENT ...]\n"
        "       %(prog)s --check PROGRAM [ARGUMENT ...]\n"
        "       %(prog)s --env | --path | --version",
        description="Runs a command, such as llama-server or a script that starts it, with Sluice.",
        allow_abbrev=False,
    )
    mode = parser.add_mutually_exclusive_group()
    for name, help in {
        "--check": "say what Sluice would do in a llama.cpp command line; run nothing",
        "--env": "print the variables that load Sluice, for a service or a container",
        "--path": "print the path of the backend, the one file that those need",
        "--version": "print Sluice's version",
    }.items():
        mode.add_argument(name, action="store_true", help=help)
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    command = options.command[options.command[:1] == ["--"] :]
    if options.env or options.path or options.version:
        if command:
            parser.error("--env, --path and --version take no command")
    elif not command:
        parser.error("name a command, such as llama-server")
    return options, command


def replace_process(program: Path, command: list[str]) -> NoReturn:
    """The program takes over this process, so signals reach it, and its status is the caller's."""
    # Not os.environ, to which Python may have added a locale.
    entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    given = dict(entry.split("=", 1) for entry in entries if "=" in entry[1:])
    for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored_by_python, signal.SIG_DFL)
    given |= environment.settings(given)
    try:
        os.execve(program, command, given)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    os.execve("/bin/sh", ["sh", str(program), *command[1:]], given)  # a script with no #! line


def run(options: argparse.Namespace, command: list[str]) -> int:
    # What only one option needs is imported there, to keep a start quick.
    if options.version:
        from importlib.metadata import version

        print(f"sluice-llama {version('sluice-kernels')}")
        return 0
    if options.path:
        sys.stdout.buffer.write(bytes(environment.backend()) + b"\n")
        return 0
    if sys.platform == "win32":
        from .windows import instructions

        if command:
            say("on Windows, set this, and then run the command yourself")
        print(instructions(str(environment.backend())))
        return CANNOT_SET_UP if command else 0
    environment.backend()  # or say that there is none, before anything that needs Linux
    if options.env:
        for name, value in environment.settings(os.environ).items():
            print(f"{name}={shlex.quote(value)}")
        return 0
    if (found := shutil.which(command[0])) is None:
        say(f'there is no program "{command[0]}"; give its path, or add its folder to PATH')
        return NOT_FOUND
    program = Path(found).absolute()
    refuse_if_static(program)
    if not options.check:
        replace_process(program, command)
    from .check import check

    check(program, command[1:])
    return 0


def main() -> int:
    try:
        return run(*parse(sys.argv[1:]))
    except (SetupError, OSError) as error:
        say(str(error))
        return CANNOT_SET_UP
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
