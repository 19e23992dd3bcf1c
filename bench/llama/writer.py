"""Writes a GGUF model with random weights, for the benchmarks and the tests."""

import ctypes
import functools
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np

Shapes = dict[str, tuple[int, ...]]  # by tensor, in NumPy's order
# The gguf package does not yet know the last two.
TYPES = {kind.name: int(kind) for kind in gguf.GGMLQuantizationType} | {"Q2_0": 42, "F8_E4M3": 43}
FLOATS = ("F32", "F16", "BF16", "F8_E4M3")
DISTINCT_VALUES = 1 << 17  # in a matrix that is not f32

_ggml: Any = llama_cpp.llama_cpp._lib
_ggml.ggml_blck_size.restype = _ggml.ggml_type_size.restype = ctypes.c_int64


@dataclass
class Model:
    architecture: str
    keys: dict[str, Any]  # without the architecture's name
    tensors: Shapes
    deviations: dict[str, float] = field(default_factory=dict)  # of tensors that need their own


def block_of(format: str) -> tuple[int, int]:
    """Its values and its bytes."""
    return _ggml.ggml_blck_size(TYPES[format]), _ggml.ggml_type_size(TYPES[format])


@functools.cache
def _gaussian_blocks(format: str, deviation: float) -> np.ndarray:
    values = np.random.default_rng(0).normal(0, deviation, DISTINCT_VALUES).astype(np.float32)
    count, size = block_of(format)
    blocks = np.empty((DISTINCT_VALUES // count, size), np.uint8)
    importance = np.ones(256, np.float32)
    first, rows, cols = map(ctypes.c_int64, (0, DISTINCT_VALUES // 256, 256))
    source, target, weights = (ctypes.c_void_p(a.ctypes.data) for a in (values, blocks, importance))
    _ggml.ggml_quantize_chunk(TYPES[format], source, target, first, rows, cols, weights)
    return blocks.reshape(DISTINCT_VALUES // max(count, 32), -1)


def _floats(
    random: np.random.Generator, name: str, shape: tuple[int, ...], deviation: float
) -> Any:
    if re.search(r"scale|rope_freqs|norm_\d", name):
        return random.uniform(0.5, 1.5, shape)
    if name.endswith(("norm.weight", "ssm_d")):
        return np.full(shape, deviation)
    # Some recurrent heads forget in a token, and some in a thousand.
    if name.endswith("ssm_a"):
        return -random.uniform(1, 16, shape)
    if name.endswith("ssm_dt.bias"):
        return random.uniform(-7, -2, shape)
    return random.normal(0, deviation, shape)


def write(
    path: Path,
    model: Model,
    format_of: Callable[[str], str] = lambda _: "F32",
    general: Mapping[str, str] = {"tokenizer.ggml.model": "no_vocab"},
) -> None:
    """A layer's outputs are about as large as its inputs. `format_of` takes a tensor's name."""
    writer = gguf.GGUFWriter(path, model.architecture, use_temp_file=True)
    for key, text in general.items():
        writer.add_string(key, text)
    adders: dict[type, Callable[[str, Any], None]] = {
        bool: writer.add_bool,
        int: writer.add_uint32,
        float: writer.add_float32,
        list: writer.add_array,
    }
    for key, value in model.keys.items():
        adders[type(value)](f"{model.architecture}.{key}", value)

    random = np.random.default_rng(0)
    for name, shape in model.tensors.items():
        is_factor = name.endswith(("norm.weight", "ssm_d"))
        deviation = model.deviations.get(name, 1 if is_factor else shape[-1] ** -0.5)
        if (format := format_of(name)) == "F32":
            writer.add_tensor(name, _floats(random, name, shape, deviation).astype(np.float32))
            continue
        # Quantising takes minutes in some formats, so a matrix is drawn from a few blocks.
        pool = _gaussian_blocks(format, 2.0 ** round(math.log2(deviation)))
        data = pool[
            random.integers(len(pool), size=math.prod(shape) * len(pool) // DISTINCT_VALUES)
        ]
        number: Any = TYPES[format]
        writer.add_tensor(name, data.view(np.int8), raw_shape=shape, raw_dtype=number)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def weights(**shapes: tuple[int, ...]) -> Shapes:
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def norms(size: int, *names: str) -> Shapes:
    return weights(**dict.fromkeys(names, (size,)))


def biased(shapes: Shapes) -> Shapes:
    """A bias has a matrix's shape less its inputs, and a norm's own shape."""
    return shapes | {name.replace("weight", "bias"): s[:-1] or s for name, s in shapes.items()}


def ffn(width: int, hidden: int, suffix: str = "", *experts: int) -> Shapes:
    up, down = (*experts, hidden, width), (*experts, width, hidden)
    return weights(**{f"ffn_gate{suffix}": up, f"ffn_up{suffix}": up, f"ffn_down{suffix}": down})


def routed(width: int, hidden: int, experts: int) -> Shapes:
    return ffn(width, hidden, "_exps", experts) | weights(ffn_gate_inp=(experts, width))


def attention(width: int, queries: int, keys: int) -> Shapes:
    """Those are the values in all heads of each."""
    return weights(
        attn_q=(queries, width),
        attn_k=(keys, width),
        attn_v=(keys, width),
        attn_output=(width, queries),
    )


def decoder(
    architecture: str, width: int, words: int, layers: list[Shapes], keys: dict[str, Any]
) -> Model:
    """Those layers, between the embeddings and the output layer."""
    common = {
        "context_length": 32768,
        "embedding_length": width,
        "block_count": len(layers),
        "vocab_size": words,
        "attention.layer_norm_rms_epsilon": 1e-5,
    }
    tensors = weights(token_embd=(words, width), output=(words, width)) | norms(
        width, "output_norm"
    )
    tensors |= {
        f"blk.{i}.{n}": shape for i, layer in enumerate(layers) for n, shape in layer.items()
    }
    return Model(architecture, common | keys, tensors)
