"""Norms, sums, scales, RoPE and routers, held to PyTorch and transformers."""

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close
from transformers import LlamaConfig
from transformers.models.llama import modeling_llama

import sluice


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("shape", [(70,), (0, 70), (3, 5, 70)])
@torch.no_grad()
def test_norms_are_pytorchs(shape, dtype):
    x, y = torch.randn(2, *shape, dtype=dtype)
    weight, bias = torch.nn.Parameter(torch.randn(2, 70, dtype=dtype))
    wide = weight.detach().float(), bias.detach().float()
    expected = functional.layer_norm(x.float(), (70,), *wide).to(dtype)
    assert_close(sluice.layer_norm(x, weight, bias), expected)
    normed, total = sluice.rms_norm(x, weight, residual=y, eps=0.5)
    assert torch.equal(total, x + y)
    assert_close(normed, functional.rms_norm(total.float(), (70,), wide[0], 0.5).to(dtype))


@pytest.mark.parametrize(
    "call",
    [
        sluice.rms_norm,
        sluice.layer_norm,
        lambda x, **options: sluice.add(x, x[0, 0].copy(), **options),
        lambda x, **options: sluice.add(x, x[::-1], **options),
        lambda x, **options: sluice.scale(x, 3, softcap=2, **options),
    ],
)
def test_a_strided_view_and_out_give_the_same_bits(call):
    view = torch.randn(40, 6, 8).numpy().transpose(2, 1, 0)[::2]
    dense = view.copy()
    expected = call(dense)
    assert isinstance(expected, np.ndarray) and not np.array_equal(expected, dense)
    np.testing.assert_array_equal(call(view), expected)
    for x in dense, view:
        assert call(x, out=x) is x
        np.testing.assert_array_equal(x, expected)


def test_add_and_scale():
    x, y = torch.randn(2, 4, 33)
    assert torch.equal(sluice.add(x, y), x + y)
    assert torch.equal(sluice.add(x, y[0]), x + y[0])
    assert torch.equal(sluice.scale(x, -0.5), x * -0.5)
    assert_close(sluice.scale(x, 40, softcap=30), 30 * torch.tanh(x * 40 / 30))


YARN = {"original_max_position_embeddings": 64, "beta_fast": 8.0}


@pytest.mark.parametrize(
    ("scaling", "options"),
    [
        ({"rope_type": "default"}, {}),
        ({"rope_type": "linear", "factor": 4.0}, {"factor": 4}),
        ({"rope_type": "yarn", "factor": 4.0, **YARN}, {"factor": 4, "yarn": sluice.Yarn(**YARN)}),
        (
            {"rope_type": "yarn", "factor": 4.0, "truncate": False, **YARN},
            {"factor": 4, "yarn": sluice.Yarn(**YARN, truncate=False)},
        ),
    ],
)
def test_rope_is_transformers(scaling, options):
    config = LlamaConfig(
        head_dim=32, max_position_embeddings=256, rope_parameters={**scaling, "rope_theta": 500.0}
    )
    x, positions = torch.randn(2, 7, 3, 32).transpose(1, 2), torch.randint(200, (2, 7))
    tables = modeling_llama.LlamaRotaryEmbedding(config)(x, positions)
    angles = sluice.rope_angles(positions, 32, base=500, **options)
    expected = modeling_llama.apply_rotary_pos_emb(x, x, *tables)[0]
    assert_close(sluice.rope(x, angles), expected, atol=1e-4, rtol=0)  # its angles are f32


def test_each_section_follows_its_axis():
    axes = np.array([[3], [50], [700]])
    each = [sluice.rope_angles(positions, 16) for positions in axes]
    for order, picks in ("consecutive", "00001122"), ("interleaved", "01201200"):
        angles = sluice.rope_angles(axes, 16, sections=[4, 2, 2], section_order=order)
        assert list(angles[0]) == [each[int(axis)][0, i] for i, axis in enumerate(2 * picks)]


def test_rope_writes_a_quantised_cache():
    x, angles = torch.randn(2, 3, 32).numpy(), sluice.rope_angles([4, 5, 6], 16)
    cache = np.zeros((2, 9, 34), np.uint8)
    options = {"neox": False, "first": 16}
    assert (
        sluice.rope(x, angles, cache=cache, slots=[8, -1, 0], cache_format="Q8_0", **options)
        is cache
    )
    rotated = sluice.rope(x, angles, **options)
    np.testing.assert_array_equal(rotated[..., :16], x[..., :16])
    np.testing.assert_array_equal(cache[:, [8, 0]], sluice.convert(rotated[:, [0, 2]], "q8_0"))
    assert not cache[:, 1:8].any()


def test_rope_may_read_the_cache_that_it_writes():
    cache, angles = torch.randn(2, 3, 5, 32).numpy(), sluice.rope_angles(range(5), 32)
    expected = sluice.rope(cache[::-1], angles)
    sluice.rope(cache[::-1], angles, cache=cache, slots=range(5))
    np.testing.assert_array_equal(cache, expected)


def test_route_is_mixtrals():
    logits = torch.randn(2, 9, 8)
    best = logits.softmax(-1).topk(2)
    experts, weights = sluice.route(logits, 2, renormalise=True)
    assert torch.equal(experts, best.indices.int())
    assert_close(weights, best.values / best.values.sum(-1, keepdim=True))


def test_route_with_groups_a_bias_and_a_scale():
    options = {"scoring": "Sigmoid", "bias": [-1] * 4, "groups": 2, "renormalise": True}
    experts, weights = sluice.route(np.float32([2, 1, 0, -1]), 2, scale=2, **options)
    assert list(experts) == [0, 1]
    np.testing.assert_allclose(weights / 2, [0.546449, 0.453551], atol=1e-6)


X = np.ones((2, 3, 8), np.float32)
ANGLES = np.ones((3, 8), np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sluice.rms_norm(X, [1, 2]), "weight"),
        (lambda: sluice.rms_norm(X, eps=-1), "epsilon is -1"),
        (lambda: sluice.layer_norm(X, residual=X[0]), "residual has shape"),
        (lambda: sluice.add(X, X[0]), "y has shape"),
        (lambda: sluice.add(torch.ones(2, 3, 4), torch.ones(3, 2, 4)), "y has shape"),
        (lambda: sluice.rms_norm(torch.ones(2, 3), torch.ones(4)), "weight has shape"),
        (lambda: sluice.rms_norm(torch.ones(2, 3), residual=torch.ones(3)), "residual has shape"),
        (lambda: sluice.scale(X, float("nan")), "factor"),
        (lambda: sluice.route(X, 9), "top_k is 9"),
        (lambda: sluice.route(X, 2, groups=3), "3 equal groups"),
        (lambda: sluice.rope_angles([0.5], 8), "expected integers"),
        (lambda: sluice.rope_angles([1], 7), "even"),
        (lambda: sluice.rope(X, ANGLES[:2]), "angles has shape"),
        (lambda: sluice.rope(X, ANGLES, cache=X.copy(), slots=[0, 1, 3]), "slots has 3"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
