"""What the tests of sluice-llama share: it is run as a user would, with a cache of its own."""

import os
import re
import signal
import subprocess
from pathlib import Path

import logits
import numpy as np
from host import ROOT, Report, read_report

SOURCE = (ROOT / "build/llama/source").resolve()
BUILDING = "building the backend for"


def build_decode(folder: Path, libraries: Path, *include: Path) -> Path:
    """decode.cc, as a program in `folder` that loads the llama.cpp in `libraries`."""
    program = folder / "decode"
    command = ["c++", "-std=c++17", ROOT / "tests/ggml/decode.cc", "-o", program]
    command += [f"-I{path}" for path in include or (SOURCE / "include", SOURCE / "ggml/include")]
    command += [f"-L{libraries}", "-Xlinker", "-rpath", "-Xlinker", libraries, "-lllama", "-lggml"]
    subprocess.run([*command, "-Wl,--allow-shlib-undefined"], check=True)
    return program


class Launcher:
    def __init__(self, cache: Path, command: str | Path = "sluice-llama") -> None:
        self.cache, self.command = cache, command
        self.environment = {**os.environ, "XDG_CACHE_HOME": str(cache), "SLUICE_VERBOSE": "1"}

    def start(self, *arguments, **environment) -> subprocess.Popen:
        return subprocess.Popen(
            [self.command, *arguments],
            env=self.environment | environment,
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

    def decode(self, program: Path, *arguments, options=()) -> tuple[Report, str, str]:
        """Asserts that Sluice said that it was on, ran each FFN, and gave stock's logits."""
        out, log = self.run(*options, program, *arguments)
        stock = subprocess.run([program, *arguments], capture_output=True, text=True, check=True)
        logits.assert_agree(
            *(np.float32(re.findall("logit: (.*)", o)) for o in (out, stock.stdout))
        )
        assert len(re.findall(r"^sluice: on, using \w+$", log, re.MULTILINE)) == 1
        assert "sluice: declined" not in log and "sluice: warning" not in log
        report = read_report(log)
        assert report.ffns == report.attentions == report.groups == 4  # two layers, two batches
        return report, out, log
