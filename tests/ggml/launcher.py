"""What the tests of sluice-llama share: it is run as on a machine with no compiler and no home."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import logits
import numpy as np
import pytest
from host import ROOT, Report, read_report

SOURCE = (ROOT / "build/llama/source").resolve()
COMMAND = shutil.which("sluice-llama")
# Any download would go to a proxy that is not there.
BARE = {"PATH": "/nowhere", "HOME": "/nowhere", "ALL_PROXY": "http://127.0.0.1:9"}


def build_decode(folder: Path, libraries: Path, *include: Path, run_path=None) -> Path:
    """decode.cc, as a program in `folder` that loads the llama.cpp in `libraries`."""
    program = folder / "decode"
    command = ["c++", "-std=c++17", ROOT / "tests/ggml/decode.cc", "-o", program]
    command += [f"-I{path}" for path in include or (SOURCE / "include", SOURCE / "ggml/include")]
    command += [f"-L{libraries}", "-Xlinker", "-rpath", "-Xlinker", run_path or libraries]
    subprocess.run([*command, "-lllama", "-lggml", "-Wl,--allow-shlib-undefined"], check=True)
    return program


def assert_declarations_hold(*include: Path, private=True) -> None:
    command = ["c++", "-std=c++17", "-w", "-fsyntax-only", ROOT / "tests/ggml/declarations.cc"]
    command += [f"-I{path}" for path in (ROOT, *include)] + ([] if private else ["-DPUBLIC_ONLY"])
    subprocess.run(command, check=True)


def logits_in(out: str) -> np.ndarray:
    return np.float32(re.findall("logit: (.*)", out))


class Launcher:
    def __init__(self, command: str | Path = COMMAND, cwd: Path | None = None) -> None:
        self.command, self.cwd = command, cwd
        self.environment = BARE | {"SLUICE_VERBOSE": "1"}

    def start(self, *arguments, **environment) -> subprocess.Popen:
        return subprocess.Popen(
            [self.command, *arguments],
            env=self.environment | environment,
            cwd=self.cwd,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            # A shell's background jobs, and so their children, ignore Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def run(self, *arguments, status=0, **environment) -> tuple[str, str]:
        """Returns standard output and standard error."""
        process = self.start(*arguments, **environment)
        out, log = process.communicate()
        assert process.returncode == status, log
        return out, log

    def decode(self, program: Path, model: Path, through=(), **environment) -> tuple[str, str]:
        """Asserts that Sluice said that it was on, ran each FFN, and gave stock's logits."""
        out, log = self.run(*through, program, model, **environment)
        stock = subprocess.check_output([program, model], cwd=self.cwd, stderr=subprocess.DEVNULL)
        logits.assert_agree(logits_in(out), logits_in(os.fsdecode(stock)))
        assert len(re.findall(r"^sluice: on, using \w+$", log, re.MULTILINE)) == 1
        assert "sluice: declined" not in log and "sluice: warning" not in log
        report: Report = read_report(log)
        assert report.ffns == report.attentions == report.groups == 4  # two layers, two batches
        return out, log


def conda_package(name, *options):
    prefix = ROOT / "build/llama" / name.replace("=", "-")
    conda = next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), None)
    if conda is None:
        pytest.skip("there is no conda client")
    if not prefix.exists():
        command = [conda, "create", "--yes", "--quiet", "--prefix", prefix, *options, name]
        subprocess.run([*command, "--override-channels", "--channel", "conda-forge"], check=True)
    return prefix
