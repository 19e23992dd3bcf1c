"""sluice.Stack, and weights that are transposed or interleaved."""

import gc
import pickle

import gguf
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import sluice

CPU = sluice.Context("cpu")
kinds = pytest.mark.parametrize("kind", [torch.Tensor.clone, torch.Tensor.numpy])
storages = pytest.mark.parametrize("borrow", [False, True])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def assert_close(actual, expected):
    torch.testing.assert_close(torch.as_tensor(actual), expected, atol=1e-4, rtol=1e-4)


@kinds
@storages
def test_a_stack_multiplies_each_head_by_its_matrix(kind, borrow):
    matrices, biases = torch.randn(3, 20, 48), torch.randn(3, 20)
    stack = sluice.Stack(kind(matrices), kind(biases), borrow=borrow, context=CPU)
    assert stack.shape == (3, 20, 48) and "(3, 20, 48)" in repr(stack)
    assert (torch.as_tensor(stack.read(-1)) == matrices[2]).all()
    # The second has two heads for each matrix, and its heads before its tokens in memory.
    for x in torch.randn(3, 48), torch.randn(2, 6, 5, 48).transpose(1, 2):
        each = torch.arange(x.shape[-2]) * 3 // x.shape[-2]
        expected = torch.einsum("...hi,hoi->...ho", x, matrices[each]) + biases[each]
        assert_close(sluice.linear(kind(x), stack), expected)


@kinds
@storages
def test_gpt_oss_experts_run_as_transformers_stores_them(kind, borrow):
    """[experts, inputs, outputs], with gate and up alternating."""
    both, both_bias, down = torch.randn(4, 64, 80) / 8, torch.randn(4, 80), torch.randn(4, 40, 64)
    x, chosen, weights = torch.randn(7, 64), torch.randint(4, (7, 2)), torch.rand(7, 2)
    hidden = torch.einsum("ti,tsio->tso", x, both[chosen]) + both_bias[chosen]
    hidden = F.silu(hidden[..., ::2]) * hidden[..., 1::2]
    expected = torch.einsum("ts,tsi,tsio->to", weights, hidden, down[chosen])

    options = {"borrow": borrow, "context": CPU}
    paired = sluice.Stack(kind(both).swapaxes(1, 2), both_bias, interleaved=True, **options)
    downs = sluice.Stack(kind(down).swapaxes(1, 2), **options)
    experts = sluice.Expert(gate=paired, up=paired, down=downs)
    assert_close(sluice.experts(kind(x), "silu", experts, chosen, weights), expected)


@kinds
def test_a_transposed_view_is_borrowed_in_place(kind):
    columns, x = torch.randn(48, 70), torch.randn(3, 48)
    source = kind(columns)
    weights = sluice.Weights(source.T, borrow=True, context=CPU)
    assert weights.shape == (70, 48)
    assert_close(sluice.linear(kind(x), weights), x @ columns)
    source[5, 6] = 100
    assert weights.read()[6, 5] == 100


@kinds
def test_an_ffn_takes_interleaved_weights_as_gate_and_up(kind):
    both, down, x = torch.randn(80, 64) / 8, torch.randn(30, 40), torch.randn(5, 64)
    paired = sluice.Weights(both, interleaved=True, borrow=True, context=CPU)
    out = sluice.ffn(
        kind(x), "silu", gate=paired, up=paired, down=sluice.Weights(down, context=CPU)
    )
    assert_close(out, (F.silu(x @ both[::2].T) * (x @ both[1::2].T)) @ down.T)


def test_a_stack_borrows_a_gguf_files_experts(tmp_path):
    kind = gguf.GGMLQuantizationType.Q8_0
    blocks = gguf.quantize(torch.randn(3, 10, 64).numpy(), kind)
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama")
    writer.add_tensor("experts", blocks, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    stack = sluice.Stack(gguf.GGUFReader(tmp_path / "m.gguf").tensors[0], borrow=True, context=CPU)
    gc.collect()  # the stack keeps the file mapped
    assert (stack.shape, stack.format) == ((3, 10, 64), "q8_0")
    assert (stack.read(1) == blocks[1]).all()
    x = torch.randn(3, 64)
    decoded = torch.from_numpy(gguf.dequantize(blocks, kind))
    assert_close(sluice.linear(x, stack), torch.einsum("hi,hoi->ho", x, decoded))


def test_mistakes_name_their_cause():
    ones = np.ones((2, 4, 4), np.float32)
    stack, single = sluice.Stack(ones, context=CPU), sluice.Weights(ones[0], context=CPU)
    lender = torch.ones(2, 4, 4)
    moved = sluice.Stack(lender, borrow=True, context=CPU)
    lender.share_memory_()

    def mix(down, chosen=0):
        return sluice.experts(ones[0, 0], "relu", sluice.Expert(up=stack, down=down), [chosen])

    for call, error, words in [
        (lambda: sluice.Stack(ones[0]), ValueError, r"expected \(count, outputs, inputs\)"),
        (lambda: sluice.Stack(ones, ones[0]), ValueError, r"biases has shape \(4, 4\)"),
        (lambda: sluice.Stack(ones[:, ::2, ::2], borrow=True), ValueError, "cannot be borrowed"),
        (lambda: sluice.linear(ones[0, 0], stack), ValueError, "heads, inputs"),
        (lambda: sluice.linear(ones[0, :3], stack), ValueError, "x has 3 heads"),
        (lambda: sluice.linear(ones[0], moved), RuntimeError, "has moved"),
        (lambda: sluice.ffn(ones[0], "relu", up=stack, down=stack), TypeError, "up is Stack"),
        (lambda: mix(single), TypeError, "experts.down is Weights; expected sluice.Stack"),
        (lambda: mix(stack, 2), ValueError, "the index 2"),
        (lambda: stack.read(2), IndexError, "out of range"),
        (lambda: pickle.dumps(stack), TypeError, "cannot be pickled"),
    ]:
        with pytest.raises(error, match=words):
            call()
