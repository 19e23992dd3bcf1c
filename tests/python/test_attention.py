"""sluice.attention, against PyTorch's scaled_dot_product_attention in float64."""

import math
import tracemalloc

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import sluice


def tensors(queries=5, keys=40, heads=4, key_heads=4, size=32, batch=(2,)):
    torch.manual_seed(0)
    return (
        torch.randn(*batch, heads, queries, size),
        torch.randn(*batch, key_heads, keys, size),
        torch.randn(*batch, key_heads, keys, size),
    )


def exact(q, k, v, mask=None, **options):
    if mask is not None and mask.is_floating_point():
        mask = mask.double()
    return F.scaled_dot_product_attention(q.double(), k.double(), v.double(), mask, **options)


def assert_close(actual, expected, bound=1e-5):
    actual = torch.as_tensor(actual)
    assert actual.shape == expected.shape
    assert ((actual.double() - expected).norm(dim=-1) <= bound * expected.norm(dim=-1)).all()


@pytest.mark.parametrize("queries", [1, 5, 50])
@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"scale": 0.3}, {"scale": 0.0}])
def test_follows_pytorch(queries, options):
    q, k, v = tensors(queries, key_heads=2)
    expected = exact(q, k, v, enable_gqa=True, **options)
    assert_close(sluice.attention(q, k, v, enable_gqa=True, **options), expected)
    result = sluice.attention(q.numpy(), k.numpy(), v.numpy(), enable_gqa=True, **options)
    assert isinstance(result, np.ndarray)
    assert_close(result, expected)


@pytest.mark.parametrize("shape", [(5, 40), (2, 1, 1, 40), (4, 5, 40), (2, 4, 5, 40), (5, 1)])
@pytest.mark.parametrize("boolean", [False, True])
def test_masks_broadcast(shape, boolean):
    q, k, v = tensors(key_heads=2)
    mask = torch.randn(shape) > 0 if boolean else torch.randn(shape)
    expected = exact(q, k, v, mask, enable_gqa=True)
    assert_close(sluice.attention(q, k, v, mask, enable_gqa=True), expected)
    arrays = (x.numpy() for x in (q, k, v, mask))
    assert_close(sluice.attention(*arrays, enable_gqa=True), expected)


def test_leading_dimensions_broadcast_or_are_absent():
    q, k, v = tensors(batch=(2, 3))
    for arrays in [
        (q, k[:1], v[0]),
        (q, k[:, :, :1], v[:, :, :1].expand(v.shape)),
        (q[0, 0], k[0, 0], v[0, 0]),
        (q[0, 0, 0], k[0, 0, 0], v[0, 0, 0, :, :7]),
        (q[:0], k[:0], v[:0]),
    ]:
        assert_close(sluice.attention(*arrays), exact(*arrays))


@pytest.mark.parametrize(("dtype", "bound"), [(torch.float16, 2**-10), (torch.bfloat16, 2**-7)])
def test_the_result_has_the_dtype_of_the_query(dtype, bound):
    q, k, v = (x.to(dtype) for x in tensors())
    result = sluice.attention(q, k, v)
    assert result.dtype == dtype
    assert_close(result, exact(q, k, v), bound)


def test_any_view_gives_the_same_bits():
    q, k, v = (x.numpy() for x in tensors())
    expected = sluice.attention(q, k, v)

    def misaligned(x):
        return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)

    for rearranged in [
        lambda x: x.swapaxes(1, 2).copy().swapaxes(1, 2),
        lambda x: x.swapaxes(2, 3).copy().swapaxes(2, 3),
        lambda x: x[:, :, ::-1].copy()[:, :, ::-1],
        misaligned,
    ]:
        assert np.array_equal(sluice.attention(*map(rearranged, (q, k, v))), expected)


def test_reads_a_slice_of_a_token_major_cache_in_place():
    cache = np.ones((1, 9000, 2, 2, 64), np.float16)
    k, v = (cache[:, :8000, i].swapaxes(1, 2) for i in range(2))
    q, mask = np.ones((1, 4, 16, 64), np.float32), np.zeros((16, 9000), np.float32)[:, :8000]
    tracemalloc.start()
    result = sluice.attention(q, k, v, mask, enable_gqa=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < mask.nbytes / 4 < k.nbytes
    assert np.allclose(result, 1)


@pytest.mark.parametrize(("precision", "bound"), [("full", 1e-5), ("fast", 1e-2)])
def test_reads_block_caches(precision, bound):
    q, k, v = tensors()
    k, v = sluice.convert(k, "q8_0"), sluice.convert(v, "q4_0")
    decoded = sluice.convert(k, "f32", format="q8_0"), sluice.convert(v, "f32", format="q4_0")
    result = sluice.attention(q, k, v, key_format="q8_0", value_format="q4_0", precision=precision)
    assert_close(result, exact(q, *decoded), bound)


def test_takes_the_options_that_pytorch_lacks():
    q, k, v = tensors()
    keys = torch.tensor([[3, -1, 39, 7, 0, 8], [1, 2, 3, 4, 5, -1]])
    begin, end, mask = torch.tensor([0, 1, 2, 0, 0]), 5, torch.randn(5, 6)
    slopes, sinks = torch.rand(4), torch.randn(4)
    result = sluice.attention(
        q, k, v, mask, softcap=2, begin=begin, end=end, slopes=slopes, sinks=sinks, keys=keys
    )
    k, v = (torch.stack([x[b, :, keys[b]] for b in range(2)]).double() for x in (k, v))
    z = 2 * torch.tanh(q.double() @ k.mT / math.sqrt(32) / 2) + slopes[:, None, None] * mask
    j = torch.arange(6)
    z = z.masked_fill((keys < 0)[:, None, None] | (j < begin[:, None]) | (j >= end), -math.inf)
    z = torch.cat([z, sinks[:, None, None].expand(2, 4, 5, 1)], -1)
    assert_close(result, z.softmax(-1)[..., :-1] @ v)


def test_no_key_gives_zeros():
    q, k, v = tensors()
    assert not sluice.attention(q, k, v, keys=[]).any()
    assert not sluice.attention(q, k[:, :, :0], v[:, :, :0]).any()


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"key": torch.zeros(2, 2, 40, 32), "value": torch.zeros(2, 40, 32)}, ValueError, "gqa"),
        ({"key": torch.zeros(3, 4, 40, 32)}, ValueError, "do not broadcast"),
        ({"key": torch.zeros(4, 40, 16)}, ValueError, "must agree in size"),
        ({"value": torch.zeros(32)}, ValueError, "value has shape"),
        ({"value": torch.zeros(4, 40, 34, dtype=torch.uint8)}, TypeError, "name its format"),
        ({"attn_mask": torch.zeros(5, 41)}, ValueError, "attn_mask has shape"),
        ({"attn_mask": torch.zeros(5, 40, dtype=torch.int64)}, TypeError, "attn_mask has dtype"),
        ({"dropout_p": 0.1}, ValueError, "dropout_p"),
        ({"scale": math.nan}, ValueError, "scale is"),
        ({"keys": [0, 40]}, ValueError, r"keys\[1\] is 40"),
        ({"end": 1.5}, TypeError, "end has dtype"),
        ({"sinks": [1.0, 2.0]}, ValueError, "sinks has shape"),
    ],
)
def test_bad_input_is_named(change, error, words):
    arguments = dict(zip(("query", "key", "value"), tensors(), strict=True))
    with pytest.raises(error, match=words):
        sluice.attention(**{**arguments, **change})


def test_a_padding_mask_is_not_copied_for_every_query():
    q, k, v = np.random.default_rng(0).normal(size=(3, 1, 3000, 4)).astype(np.float32)
    mask = np.arange(3000) < 2000
    tracemalloc.start()
    out = sluice.attention(q, k, v, mask, is_causal=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000 * 3000 // 2
    np.testing.assert_allclose(out, sluice.attention(q, k, v, end=2000, is_causal=True), atol=1e-5)


# Where the keys are cut decides the bits. So equal bits show that the window alone was cut up,
# into as many chunks for the threads as it would have had by itself.
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_masks_window_is_shared_out_like_a_cache_of_that_length(dtype):
    torch.manual_seed(0)
    q, k, v = torch.randn(8, 1, 8), torch.randn(8, 16384, 8), torch.randn(8, 16384, 8)
    window = slice(14848, 15872)
    mask = torch.full((1, 16384), -torch.inf, dtype=dtype)
    mask[:, window] = 0
    alone = sluice.attention(q, k[:, window], v[:, window], mask[:, window])
    assert torch.equal(sluice.attention(q, k, v, mask), alone)
