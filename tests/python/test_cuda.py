"""CUDA tensors. Without a GPU these are skipped."""

import pytest
import torch
import torch.nn.functional as F

import sluice

pytestmark = pytest.mark.skipif(
    not (torch.cuda.is_available() and sluice.backends()[0].startswith("cuda")),
    reason="there is no usable GPU",
)


def layers(dtype, **options):
    torch.manual_seed(0)
    shapes = ((360, 200), (360, 200), (200, 360))
    matrices = [torch.randn(shape, device="cuda").mul(0.05).to(dtype) for shape in shapes]
    weights = [sluice.Weights(matrix, **options) for matrix in matrices]
    return matrices, dict(zip(("gate", "up", "down"), weights, strict=True))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_values_stay_on_the_gpu_and_match_pytorch(dtype):
    x = torch.randn(3, 5, 2002, device="cuda").to(dtype)
    gate, up = x.chunk(2, dim=-1)
    close = torch.testing.assert_close
    close(sluice.gelu(x.transpose(0, 2)), F.gelu(x.double()).to(dtype).transpose(0, 2))
    close(sluice.gate(gate, up, "silu"), (F.silu(gate.double()) * up).to(dtype))
    close(sluice.softmax(x, end=1001)[..., :1001], gate.double().softmax(-1).to(dtype))


@pytest.mark.parametrize("rows", [1, 7, 100])
@pytest.mark.parametrize("borrow", [False, True])
@pytest.mark.parametrize(("precision", "bound"), [("full", 2e-5), ("fast", 1e-2)])
def test_an_ffn_holds_its_bound(rows, borrow, precision, bound):
    matrices, weights = layers(torch.bfloat16, borrow=borrow, precision=precision)
    gate, up, down = (matrix.double().T for matrix in matrices)
    x = torch.randn(rows, 200, device="cuda")
    exact = (F.silu(x.double() @ gate) * (x.double() @ up)) @ down
    for tokens in (x, x.cpu()):
        y = sluice.ffn(tokens, "silu", **weights)
        assert y.device == tokens.device
        assert ((y.cuda() - exact).norm(dim=1) / exact.norm(dim=1)).max() < bound / 2
    assert torch.equal(weights["up"].read(), matrices[1].cpu())


def test_calls_go_on_the_current_stream_and_do_not_wait():
    x = torch.zeros(1000, device="cuda")
    sluice.relu2(x)
    torch.cuda.synchronize()
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        y = torch.empty_like(x)
        torch.cuda._sleep(10**9)
        x.fill_(3)
        sluice.relu2(x, out=y)
        assert not stream.query()
    stream.synchronize()
    assert (y == 9).all()


@pytest.mark.parametrize("rows", [1, 100])
def test_pytorch_can_capture_a_graph(rows):
    _, weights = layers(torch.float16, precision="fast")
    x = torch.randn(rows, 200, device="cuda")
    sluice.ffn(x, "gelu", **weights)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = sluice.softmax(sluice.ffn(x, "gelu", **weights), end=99)
    x.normal_()
    graph.replay()
    assert torch.equal(y, sluice.softmax(sluice.ffn(x, "gelu", **weights), end=99))


def test_mixing_memories_is_named():
    with pytest.raises(ValueError, match="x is in CUDA memory, but out is in host memory"):
        sluice.relu(torch.ones(2, device="cuda"), out=torch.ones(2))
