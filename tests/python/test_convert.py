"""sluice.convert, held to the gguf package's bytes on every backend."""

import gguf
import numpy as np
import pytest
import torch
from test_blocks import SCALES, random_blocks

import sluice

Type = gguf.GGMLQuantizationType


@pytest.mark.parametrize("backend", sluice.backends())
@pytest.mark.parametrize("name", ["Q8_0", "Q4_0", "BF16"])
def test_the_bytes_are_ggufs(name, backend):
    generator = np.random.default_rng(0)
    x = generator.normal(size=(4, 300, 256)).astype(np.float32)
    x[0] *= 2.0 ** generator.integers(-40, 16, (300, 1))
    x[1] = generator.integers(-254, 255, (300, 256)) / 2  # ties, and blocks with two extremes
    x[2] = generator.integers(-16, 17, (300, 256)) / 2
    x[3, 0] = 0
    result = sluice.convert(x, Type[name], context=sluice.Context(backend))
    np.testing.assert_array_equal(result, gguf.quantize(x, Type[name]))


@pytest.mark.parametrize("backend", sluice.backends())
@pytest.mark.parametrize("name", SCALES)
def test_the_values_are_ggufs(name, backend):
    blocks = random_blocks(name, 37, 512)
    result = sluice.convert(blocks, "F32", format=name, context=sluice.Context(backend))
    np.testing.assert_array_equal(result, gguf.dequantize(blocks, Type[name]))


def test_tensors_stay_tensors_and_any_view_will_do():
    x = torch.randn(64, 3).bfloat16().T
    blocks = sluice.convert(x, "q8_0")
    assert blocks.dtype == torch.uint8
    np.testing.assert_array_equal(blocks, gguf.quantize(x.float().numpy(), Type.Q8_0))
    odd = torch.zeros(3, 69, dtype=torch.uint8)[:, 1:].copy_(blocks)
    expected = torch.from_numpy(gguf.dequantize(blocks.numpy(), Type.Q8_0))
    assert torch.equal(sluice.convert(odd, "bf16", format="q8_0"), expected.bfloat16())
    weights = sluice.Weights(odd, format="q8_0")
    assert torch.equal(weights.read(), blocks)
    assert torch.equal(sluice.linear(torch.eye(64), weights), expected.T)


def test_mistakes_name_their_cause():
    with pytest.raises(ValueError, match="x has rows of 40 values, but a q4_0 block has 32"):
        sluice.convert(np.ones(40, np.float32), "q4_0")
    with pytest.raises(RuntimeError, match="converts only to"):
        sluice.convert(np.ones(256, np.float32), "q4_k")
    with pytest.raises(TypeError, match="x has dtype uint8; name its format"):
        sluice.convert(np.ones(34, np.uint8), "f32")
    with pytest.raises(ValueError, match="to is 'int4'"):
        sluice.convert(np.ones(32, np.float32), "int4")
