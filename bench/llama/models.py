"""GGUF files to compare on: a real small model, and random weights in Llama 3.2 1B's shapes."""

import ctypes
import functools
import math
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import gguf
import llama_cpp as llama
import numpy as np
from huggingface_hub import snapshot_download

Type = gguf.GGMLQuantizationType
REAL = ("HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2")
REAL_EXPERTS = ("ibm-granite/granite-3.1-1b-a400m-instruct",)
LAYERS = 16  # of Llama 3.2 1B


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


def real(folder: Path, source: Path, format: str, names: tuple[str, ...] = REAL) -> Path:
    """The first of `names` that can be downloaded.

    `source` is llama.cpp's checkout, and `format` one of its file types, such as Q4_K_M.
    """
    name, files = _download(names)

    def quantise(path: Path) -> None:
        settings = llama.llama_model_quantize_default_params()
        settings.ftype = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{format}")
        paths = os.fsencode(halves), os.fsencode(path)
        if llama.llama_model_quantize(*paths, ctypes.byref(settings)) != 0:
            sys.exit(f"compare: cannot quantise {name} to {format}")

    llama._logger.set_verbose(False)
    halves = kept(folder / f"{name}-F16.gguf", lambda path: convert(source, files, path))
    return kept(folder / f"{name}-{format}.gguf", quantise)


def random_blocks(kind: Type, rows: int, cols: int, gain: float = 1, seed: int = 0) -> np.ndarray:
    """Random bits. At a gain of 1, the scales keep a model's activations in their usual range."""
    scales = {Type.Q8_0: [3e-4], Type.Q4_0: [4e-3], Type.Q4_K: [8e-5, 6e-4], Type.Q6_K: [2e-5]}
    values, size = gguf.GGML_QUANT_SIZES[kind]
    bits = np.random.default_rng(seed).bit_generator.random_raw(rows * cols // values * size // 8)
    blocks = bits.view(np.uint8).reshape(-1, size)
    if kind == Type.MXFP4:
        blocks[:, 0] = 127 + round(math.log2(gain / 128))  # a biased exponent
    else:
        halves = (gain * np.array(scales[kind])).astype(np.float16).view(np.uint8)
        at = size - 2 if kind == Type.Q6_K else 0
        blocks[:, at : at + len(halves)] = halves
    return blocks.reshape(rows, -1)


def generated(folder: Path, format: str, layers: int = LAYERS) -> Path:
    """Each tensor has the type that llama-quantize gives it in Q8_0, Q4_0 or Q4_K_M.

    Fewer layers are evenly spaced among the 16. The vocabulary shrinks with them, so that the
    output layer keeps its share of the time.
    """
    width, hidden, heads, kv_heads, words = 2048, 8192, 32, 8, 128256 * layers // LAYERS
    usual: Type = getattr(Type, format.removesuffix("_M"))

    def write(path: Path) -> None:
        writer = gguf.GGUFWriter(path, "llama", use_temp_file=True)
        writer.add_context_length(131072)
        writer.add_embedding_length(width)
        writer.add_feed_forward_length(hidden)
        writer.add_block_count(layers)
        writer.add_head_count(heads)
        writer.add_head_count_kv(kv_heads)
        writer.add_layer_norm_rms_eps(1e-5)
        writer.add_vocab_size(words)
        writer.add_tokenizer_model("no_vocab")

        def matrix(name: str, kind: Type, rows: int, cols: int) -> None:
            writer.add_tensor(f"{name}.weight", random_blocks(kind, rows, cols), raw_dtype=kind)

        ones = np.ones(width, np.float32)
        writer.add_tensor("output_norm.weight", ones)
        matrix("token_embd", usual if format == "Q8_0" else Type.Q6_K, words, width)
        for i in range(layers):
            favoured = format == "Q4_K_M" and i * LAYERS // layers in (0, 1, 4, 7, 10, 13, 14, 15)
            better = Type.Q6_K if favoured else usual
            writer.add_tensor(f"blk.{i}.attn_norm.weight", ones)
            writer.add_tensor(f"blk.{i}.ffn_norm.weight", ones)
            matrix(f"blk.{i}.attn_q", usual, width, width)
            matrix(f"blk.{i}.attn_k", usual, width * kv_heads // heads, width)
            matrix(f"blk.{i}.attn_v", better, width * kv_heads // heads, width)
            matrix(f"blk.{i}.attn_output", usual, width, width)
            matrix(f"blk.{i}.ffn_gate", usual, hidden, width)
            matrix(f"blk.{i}.ffn_up", usual, hidden, width)
            matrix(f"blk.{i}.ffn_down", better, width, hidden)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()

    return kept(folder / f"1B-shapes-{layers}-layers-{format}.gguf", write)
