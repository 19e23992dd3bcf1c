"""Real models as GGUF files."""

import ctypes
import functools
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import gguf
import llama_cpp as llama
from huggingface_hub import snapshot_download

REAL = ("HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2")
REAL_EXPERTS = ("ibm-granite/granite-3.1-1b-a400m-instruct",)


def kept(path: Path, write: Callable[[Path], None]) -> Path:
    """Makes `path` unless it is there. An interrupted run leaves no such file."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        write(partial)
        partial.rename(path)
    return path


@functools.cache
def _download(names: tuple[str, ...]) -> tuple[str, str]:
    for name in names:
        try:
            files = ["config.json", "tokenizer*", "vocab.json", "merges.txt", "model.safetensors"]
            return name.split("/")[1], snapshot_download(name, allow_patterns=files)
        except OSError as error:
            print(f"compare: cannot download {name}: {error}", file=sys.stderr)
    sys.exit("compare: no model could be downloaded; name a GGUF file")


def convert(source: Path, files: str | Path, path: Path, *options: str) -> None:
    """Writes a Hugging Face folder as GGUF in f16, with the script in llama.cpp's `source`."""
    command = [sys.executable, str(source / "convert_hf_to_gguf.py"), str(files), *options]
    command += ["--outtype", "f16", "--outfile", str(path)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{result.stderr}compare: cannot convert {files}")


def quantise(source: Path, path: Path, file_type: str) -> None:
    """`file_type` is as in LLAMA_FTYPE_ALL_F32."""
    llama._logger.set_verbose(False)
    settings = llama.llama_model_quantize_default_params()
    settings.ftype = getattr(llama, f"LLAMA_FTYPE_{file_type}")
    settings.allow_requantize = True
    paths = os.fsencode(source), os.fsencode(path)
    if llama.llama_model_quantize(*paths, ctypes.byref(settings)) != 0:
        sys.exit(f"compare: cannot write {source.name} as {file_type} in {path.parent}")


def real(folder: Path, source: Path, format: str, names: tuple[str, ...] = REAL) -> Path:
    """The first of `names` that can be downloaded.

    `source` is llama.cpp's checkout, and `format` one of its file types, such as Q4_K_M.
    """
    name, files = _download(names)
    halves = kept(folder / f"{name}-F16.gguf", lambda path: convert(source, files, path))
    return kept(
        folder / f"{name}-{format}.gguf", lambda path: quantise(halves, path, f"MOSTLY_{format}")
    )


def bytes_per_token(model: Path) -> float:
    """The weights that generating one token reads: its experts, and all that is no expert."""
    reader = gguf.GGUFReader(model)
    architecture = reader.fields["general.architecture"].contents()
    counts = [reader.get_field(f"{architecture}.expert_{key}") for key in ("used_count", "count")]
    used, experts = (field.contents() if field else 1 for field in counts)
    sizes = {tensor.name: tensor.n_bytes for tensor in reader.tensors}
    if "output.weight" in sizes:  # or else the embeddings are the output layer too
        del sizes["token_embd.weight"]
    return float(sum(n * used / experts if "exps" in name else n for name, n in sizes.items()))
