"""sluice.experts."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import sluice

CPU = sluice.Context("cpu")
INPUTS, OUTPUTS = 64, 40


@pytest.fixture(scope="module")
def matrices():
    """Gate, up and down for experts of three sizes."""
    torch.manual_seed(0)
    return [
        [torch.randn(shape) / 8 for shape in ((size, INPUTS), (size, INPUTS), (OUTPUTS, size))]
        for size in (32, 50, 96)
    ]


@pytest.fixture(scope="module")
def experts(matrices):
    loaded = [[sluice.Weights(matrix, context=CPU) for matrix in three] for three in matrices]
    return [sluice.Expert(gate=gate, up=up, down=down) for gate, up, down in loaded]


@pytest.mark.parametrize("kind", [torch.Tensor.clone, torch.Tensor.numpy])
def test_takes_what_topk_gives(kind, matrices, experts):
    x = torch.randn(2, 5, INPUTS)
    weights, chosen = torch.randn(2, 5, 3).softmax(-1).topk(2)
    chosen[1, 2, 0] = -1
    exact = torch.zeros(2, 5, OUTPUTS, dtype=torch.float64)
    for index, three in enumerate(matrices):
        gate, up, down = (matrix.double().T for matrix in three)
        share = (weights * (chosen == index)).sum(-1, keepdim=True)
        exact += share * ((F.silu(x.double() @ gate) * (x.double() @ up)) @ down)
    y = sluice.experts(kind(x), "silu", experts, kind(chosen), kind(weights), context=CPU)
    assert type(y) is type(kind(x))
    assert ((torch.as_tensor(y) - exact).norm(dim=-1) / exact.norm(dim=-1)).max() < 1e-5


def test_an_expert_named_twice_gives_its_own_result(experts):
    x = torch.randn(INPUTS).bfloat16()
    options = {"limit": 0.5, "up_offset": 1.0, "context": CPU}
    expected = sluice.ffn(x, "quick_gelu", **vars(experts[1]), **options)
    halves = torch.full((2,), 0.5, dtype=torch.bfloat16)
    out = torch.empty_like(expected)
    assert sluice.experts(x, "quick_gelu", experts, [1, 1], halves, out=out, **options) is out
    assert torch.equal(out, expected)
    # An expert that nothing chooses may be missing.
    assert torch.equal(sluice.experts(x, "quick_gelu", [None, experts[1]], [1], **options), out)


def test_routings_may_be_any_view_or_choose_nothing(experts):
    x = np.ones((2, INPUTS), np.float32)

    def run(*routing):
        return sluice.experts(x[: len(routing[0])], "relu", experts, *routing, context=CPU)

    chosen, weights = np.array([[0, 1], [2, 0]], np.uint8), np.array([[1.0, 2], [3, 4]])
    assert np.array_equal(run(chosen.T, weights.T), run([[0, 2], [1, 0]], [[1, 3], [2, 4]]))
    for routing in ([[[-1], [-1]]], [[[], []]], [chosen, 0 * weights]):
        assert np.array_equal(run(*routing), np.zeros((2, OUTPUTS)))
    assert run(chosen[:0]).shape == (0, OUTPUTS)


@pytest.mark.parametrize(
    ("routing", "error", "words"),
    [
        ([[[0, 5]]], ValueError, "index 5; expected -1 to 4"),
        ([[[-2, 0]]], ValueError, "index -2"),
        ([[[2**32]]], ValueError, "index 4294967296"),
        ([[[0.0]]], TypeError, "chosen has dtype float64"),
        ([[0, 1]], ValueError, r"chosen has shape \(2,\)"),
        ([[[0, 1]], [[1.0]]], ValueError, r"weights has shape \(1, 1\); expected \(1, 2\)"),
        ([[[0]], [[1j]]], TypeError, "weights has dtype complex"),
        ([[[0]], torch.ones(1, 1, requires_grad=True)], RuntimeError, "weights requires grad"),
        ([[[0, 3]]], ValueError, "expert 3: up gives 32 outputs, but down expects 50"),
        ([[[4]]], TypeError, r"experts\[4\] is tuple"),
    ],
)
def test_refuses_without_writing(routing, error, words, experts):
    mismatched = sluice.Expert(up=experts[0].up, down=experts[1].down)
    x, out = np.ones((1, INPUTS), np.float32), np.full((1, OUTPUTS), 7, np.float32)
    with pytest.raises(error, match=words):
        sluice.experts(x, "silu", [*experts, mismatched, ()], *routing, out=out, context=CPU)
    assert (out == 7).all()
