"""sluice-llama on packages as their users get them, and on the encoders of images and sound."""

import os
import re
import struct
import subprocess
import sys

from host import PROGRAMS, ROOT, models, read_report
from huggingface_hub import snapshot_download
from launcher import COMMAND, SOURCE, Launcher, assert_declarations_hold, conda_package
from server import assert_serves
from tiny_model import write_model


def test_the_readmes_first_commands_serve_a_model(tmp_path):
    """In a clone of the last commit. Only the model differs, since the README's is a download."""
    commands = re.search(r"```sh\n(.*?)\n```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    *install, serve = commands.splitlines()
    clone = tmp_path / "a clone"
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
    environment = os.environ | {"CCACHE_BASEDIR": str(clone)}
    subprocess.run(["sh", "-ec", "\n".join(install)], cwd=clone, env=environment, check=True)
    command, program = serve.split()[:2]
    assert_serves([clone / command, PROGRAMS / program], tmp_path)


def test_a_parent_that_starts_llama_server_as_ollama_does(tmp_path):
    script = 'export GGML_BACKEND_PATH="$0/libggml-cuda.so" LD_LIBRARY_PATH="$0"; exec "$@"'
    release = ROOT / "build/llama/dynamic/bin"
    assert_serves([COMMAND, "/bin/sh", "-c", script, release, release / "llama-server"], tmp_path)


def test_an_installed_llama_cpp_python(tmp_path):
    """An older release than the other tests have, built by pip, which keeps no source."""
    target = ROOT / "build/llama/llama-cpp-python-0.3.30"
    if not target.exists():
        command = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", target]
        options = "-DLLAVA_BUILD=OFF -DCMAKE_CXX_FLAGS_RELEASE=-O0 -DCMAKE_C_FLAGS_RELEASE=-O0"
        environment = os.environ | {"CMAKE_ARGS": options}
        subprocess.run([*command, "llama-cpp-python==0.3.30"], env=environment, check=True)
    write_model(tmp_path / "model.gguf")
    code = (
        "import sys, llama_cpp;"
        "llama_cpp.Llama(sys.argv[1], flash_attn=True, verbose=False).eval([1, 2, 3])"
    )
    assert_declarations_hold(target / "include", private=False)
    _, log = Launcher().run(sys.executable, "-c", code, tmp_path / "model.gguf", PYTHONPATH=target)
    assert read_report(log).ffns == read_report(log).attentions == 2


def test_conda_forges_whisper_cpp(tmp_path):
    prefix = conda_package("whisper.cpp=1.8.3", "--no-deps")
    assert_declarations_hold(prefix / "include", private=False)
    # whisper.cpp runs a file that has no tensors, for tests. This is its header: the magic number,
    # the words, each half's context, width, heads and layers, the mel bands and the type; then the
    # bands and bins of an empty filter bank, and the size of an empty vocabulary.
    layers = 4
    header = [0x67676D6C, 51865, 1500, 64, 2, layers, 448, 64, 2, layers, 80, 1, 80, 0, 0]
    (tmp_path / "model.bin").write_bytes(struct.pack(f"<{len(header)}i", *header))
    command = prefix / "bin/whisper-bench", "-m", tmp_path / "model.bin", "-t", "2"
    _, log = Launcher().run(*command)
    report = read_report(log)
    # Each run of the decoder has two attentions for each FFN, and the encoder's two runs have one.
    assert report.attentions == 2 * report.ffns - 2 * layers > 0
    assert "sluice: declined" not in log


def test_an_image_encoder(tmp_path):
    text_layers = 30
    patterns = ["*.json", "*.txt", "model.safetensors"]
    files = snapshot_download("HuggingFaceTB/SmolVLM-256M-Instruct", allow_patterns=patterns)

    def converted(name, *options):
        path = ROOT / "build/llama/models" / name
        return models.kept(path, lambda partial: models.convert(SOURCE, files, partial, *options))

    (tmp_path / "red.ppm").write_bytes(b"P6 64 64 255\n" + b"\xff\x00\x00" * 64 * 64)
    command = [PROGRAMS / "llama-mtmd-cli", "-m", converted("SmolVLM.gguf")]
    command += ["--mmproj", converted("mmproj-SmolVLM.gguf", "--mmproj"), "--offline"]
    command += ["--image", tmp_path / "red.ppm", "-p", "What color is this?", "--temp", "0"]
    out, log = Launcher().run(*command, "-n", "16")
    assert re.search(r"\bred\b", out, re.IGNORECASE)
    report = read_report(log)
    # The language model's calls alone would be a multiple of its layers.
    assert report.attentions % text_layers != 0
    assert report.ffns % text_layers != 0
    assert "sluice: declined" not in log
