"""Block formats, held to the gguf package's decoder on every CPU backend."""

import gguf
import numpy as np
import pytest

import sluice

Type = gguf.GGMLQuantizationType
# Where each format's f16 scales are.
SCALES = {"Q2_K": [80, 82], "Q3_K": [108], "Q6_K": [208], "MXFP4": []}
SCALES |= dict.fromkeys(["Q4_1", "Q5_1", "Q4_K", "Q5_K"], (0, 2))
SCALES |= dict.fromkeys(["Q4_0", "Q5_0", "Q8_0", "IQ4_NL", "IQ4_XS"], (0,))
SCALES |= dict.fromkeys(["IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"], (0,))
SCALES |= {"IQ1_S": [0], "TQ1_0": [52], "TQ2_0": [64], "IQ1_M": [], "NVFP4": []}
CPUS = [name for name in sluice.backends() if not name.startswith("cuda")]


def random_blocks(name, rows, cols):
    values, size = gguf.GGML_QUANT_SIZES[Type[name]]
    generator = np.random.default_rng(0)
    blocks = generator.integers(0, 256, (rows * cols // values, size), np.uint8)
    for at in SCALES[name]:
        scales = generator.normal(0, 0.01, (len(blocks), 1)).astype(np.float16)
        blocks[:, at : at + 2] = scales.view(np.uint8)
    if name == "MXFP4":
        blocks[:, 0] = generator.integers(120, 130, len(blocks))
    if name == "IQ1_M":
        blocks[:, 55] &= 0xBF  # so that its scattered f16 is finite
    return blocks.reshape(rows, -1)


@pytest.mark.parametrize("backend", CPUS)
@pytest.mark.parametrize("borrow", [False, True])
@pytest.mark.parametrize("name", SCALES)
def test_every_weight_is_what_gguf_decodes(name, borrow, backend):
    blocks = random_blocks(name, 37, 512)
    decoded = gguf.dequantize(blocks, Type[name])
    context = sluice.Context(backend)
    identity = np.eye(512, dtype=np.float32)
    for precision, tolerance in ("full", 0), ("fast", 1e-6 * np.abs(decoded).max()):
        weights = sluice.Weights(
            blocks, format=Type[name], borrow=borrow, precision=precision, context=context
        )
        assert (weights.shape, weights.format) == ((37, 512), name.lower())
        result = sluice.linear(identity, weights, context=context)
        np.testing.assert_allclose(result.T, decoded, rtol=0, atol=tolerance)
        np.testing.assert_array_equal(weights.read(), blocks)


# Enough blocks to meet every entry of the largest grid many times.
@pytest.mark.parametrize("name", SCALES)
def test_convert_gives_the_bits_that_gguf_does(name):
    blocks = random_blocks(name, 256, 1024)
    if name == "MXFP4":
        blocks[:, 0] = np.arange(256)
    with np.errstate(over="ignore"):
        expected = gguf.dequantize(blocks, Type[name])
    result = sluice.convert(blocks, "f32", format=name)
    np.testing.assert_array_equal(result.view(np.uint32), expected.view(np.uint32))


@pytest.mark.parametrize("borrow", [False, True])
def test_a_gguf_files_tensors_are_taken_as_they_are(tmp_path, borrow):
    matrix = np.random.default_rng(0).normal(size=(40, 256)).astype(np.float32)
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama")
    for kind in Type.F32, Type.F16, Type.BF16, Type.Q8_0, Type.Q4_0, Type.MXFP4, Type.TQ2_0:
        writer.add_tensor(kind.name, gguf.quantize(matrix, kind), raw_dtype=kind)
    writer.add_tensor("unsupported", np.zeros((40, 292), np.uint8), raw_dtype=Type.Q8_K)
    writer.add_tensor(
        "bias", gguf.quantize(np.arange(40.0, dtype="f4"), Type.BF16), raw_dtype=Type.BF16
    )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    *tensors, unsupported, bias = gguf.GGUFReader(tmp_path / "model.gguf").tensors
    for tensor in tensors:
        expected = matrix @ gguf.dequantize(tensor.data, tensor.tensor_type).T + np.arange(40)
        result = sluice.linear(matrix, sluice.Weights(tensor, bias, borrow=borrow))
        np.testing.assert_allclose(result, expected, atol=1e-4, rtol=1e-6)
    with pytest.raises(ValueError, match=r"format is 'Q8_K'.*q4_0"):
        sluice.Weights(unsupported)


def test_strided_or_misaligned_bytes_give_the_same_result():
    blocks = random_blocks("Q4_0", 20, 64)
    x = np.ones(64, np.float32)
    expected = sluice.linear(x, sluice.Weights(blocks, format="Q4_0"))
    odd = np.zeros((20, 37), np.uint8)
    odd[:, 1:] = blocks
    for view in np.asfortranarray(blocks), odd[:, 1:]:
        assert (sluice.linear(x, sluice.Weights(view, format="q4_0")) == expected).all()
        with pytest.raises(ValueError, match="cannot be borrowed"):
            sluice.Weights(view, format="q4_0", borrow=True)


def test_mistakes_name_their_cause():
    blocks = random_blocks("Q4_0", 2, 64)
    with pytest.raises(TypeError, match="name its format"):
        sluice.Weights(blocks)
    with pytest.raises(ValueError, match="rows of 36 bytes, but a q8_0 block has 34"):
        sluice.Weights(blocks, format="q8_0")
    with pytest.raises(TypeError, match="must be a NumPy array of uint8"):
        sluice.Weights(np.ones((2, 64), np.float32), format="q8_0")
