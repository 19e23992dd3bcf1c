"""The delta rule, the scan and the convolution, against float64 in PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import sluice

BATCH, HEADS, GROUPS, SIZE, KEYS = 2, 4, 2, 10, 6


def random(*shape):
    return torch.randn(shape)


def recur(state, decay, q, k, change):
    """`change` gives a token's d from the decayed state's product with k."""
    state, out = state.double(), []
    q, k = (each.double().repeat_interleave(HEADS // GROUPS, 2) for each in (q, k))
    for t in range(q.shape[1]):
        state = state * decay[:, t, :, None].double().exp()
        d = change(t, (state @ k[:, t, ..., None])[..., 0])
        state = state + d[..., None] * k[:, t, :, None]
        out.append((state @ q[:, t, ..., None])[..., 0])
    return torch.stack(out, 1), state


def assert_near(actual, expected, bound=2e-5):
    assert actual.shape == expected.shape
    assert (torch.as_tensor(actual).double() - expected).norm() < bound * expected.norm()


def delta_operands(tokens, gate=1):
    torch.manual_seed(tokens)
    q, k = F.normalize(random(2, BATCH, tokens, GROUPS, KEYS), dim=-1)
    v, g = random(BATCH, tokens, HEADS, SIZE), -random(BATCH, tokens, HEADS, gate).abs()
    return q, k, v, g, random(BATCH, tokens, HEADS).sigmoid()


@pytest.mark.parametrize("tokens", [1, 30])
@pytest.mark.parametrize("gate", [1, KEYS])
def test_the_delta_rule_updates_its_states_in_place(tokens, gate):
    q, k, v, g, beta = delta_operands(tokens, gate)
    pool = random(BATCH, HEADS, SIZE, KEYS)
    out, state = recur(pool, g, q, k, lambda t, read: beta[:, t, :, None] * (v[:, t] - read))
    assert_near(sluice.delta_rule(q, k, v, g, beta, pool, scale=1), out)
    assert_near(pool, state)


@pytest.mark.parametrize("decays", [1, KEYS])
def test_the_scan_has_its_bias_and_skip(decays):
    c, b, x, _, dt = delta_operands(25)
    a, bias, skip = -random(HEADS, decays).abs(), random(HEADS), random(HEADS)
    rate = F.softplus(dt.double() + bias)[..., None]
    out, _ = recur(
        torch.zeros(BATCH, HEADS, SIZE, KEYS), rate * a, c, b, lambda t, _: (rate * x)[:, t]
    )
    result = sluice.selective_scan(x, dt, a, b, c, dt_bias=bias, skip=skip)
    assert_near(result, out + skip[:, None] * x)


def test_the_convolution_continues_from_its_state():
    torch.manual_seed(0)
    conv, x = (
        torch.nn.Conv1d(20, 20, 4, groups=20, padding=3).requires_grad_(False),
        random(2, 20, 9),
    )
    pool = torch.zeros(2, 20, 3)
    parts = [
        sluice.causal_conv(part.mT, conv.weight, pool, bias=conv.bias, silu=True)
        for part in x.split([2, 6, 1], dim=2)
    ]
    assert_near(torch.cat(parts, 1), F.silu(conv(x)[..., :9]).mT.double())


def test_strided_numpy_and_half_inputs_give_the_same():
    operands = [each.half().float() for each in delta_operands(14)]
    expected = sluice.delta_rule(*operands)
    strided = [np.asfortranarray(each.numpy()) for each in operands]
    np.testing.assert_array_equal(sluice.delta_rule(*strided), expected)
    assert torch.equal(sluice.delta_rule(*(each.half() for each in operands)), expected.half())


def test_sequences_of_any_length_share_a_pool_with_snapshots():
    operands = [each[0] for each in delta_operands(7)]
    pool = random(6, HEADS, SIZE, KEYS)
    first, second = pool[2:3].clone(), torch.zeros_like(pool[:1])
    states = sluice.States(
        pool, starts=[0, 3, 7], sources=[2, -1], rows=[0, 2], snapshots=2, snapshot_rows=3
    )
    out = sluice.delta_rule(*operands, states)
    assert torch.equal(out[:3], sluice.delta_rule(*(each[:3] for each in operands), first))
    assert torch.equal(out[3:6], sluice.delta_rule(*(each[3:6] for each in operands), second))
    assert torch.equal(pool[0], first[0]) and torch.equal(pool[5], second[0])


def test_bad_states_and_shapes_are_named_and_nothing_is_written():
    q, k, v, g, beta = delta_operands(3)
    pool = random(BATCH, HEADS, SIZE, KEYS)
    before = pool.clone()
    for states, message in [
        (sluice.States(pool, rows=[1, 1]), "would both write row 1"),
        (sluice.States(pool, sources=[0, 2]), "the source of sequence 1 is 2"),
        (pool[:1], "pool has 1 rows"),
        (pool.mT, "with rows of shape"),
        (pool.half(), "expected float32"),
        (pool.mT.contiguous().mT, "contiguous"),
    ]:
        with pytest.raises(ValueError, match=message):
            sluice.delta_rule(q, k, v, g, beta, states)
    with pytest.raises(ValueError, match="beta has shape"):
        sluice.delta_rule(q, k, v, g, beta.mT, pool)
    assert torch.equal(pool, before)
