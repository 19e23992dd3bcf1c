"""CUDA tensors. Without a GPU these are skipped."""

import ctypes
import gc
import os
import subprocess
import sys
import threading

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


def test_a_graph_outlives_the_thread_that_captured_it():
    _, weights = layers(torch.bfloat16)
    x = torch.randn(100, 200, device="cuda")
    y = torch.empty_like(x)
    graph = torch.cuda.CUDAGraph()

    def capture():
        sluice.ffn(x, "gelu", **weights, out=y)
        with torch.cuda.graph(graph):
            sluice.ffn(x, "gelu", **weights, out=y)

    def contexts():
        gc.collect()
        return sum(type(item) is sluice.Context for item in gc.get_objects())

    expected = sluice.ffn(x, "gelu", **weights)
    before = contexts()
    thread = threading.Thread(target=capture)
    thread.start()
    thread.join()
    assert contexts() == before + 1  # else the replay would write to freed memory
    y.zero_()
    graph.replay()
    assert torch.equal(y, expected)


def test_a_stream_may_be_destroyed_after_a_call():
    driver = ctypes.CDLL("libcuda.so.1")
    x = torch.full((1000,), 3.0, device="cuda")
    sluice.relu(x)
    torch.cuda.synchronize()
    handle = ctypes.c_void_p()
    assert driver.cuStreamCreate(ctypes.byref(handle), 1) == 0  # non-blocking
    with torch.cuda.stream(torch.cuda.ExternalStream(handle.value)):
        torch.cuda._sleep(10**8)
        sluice.relu2(x, out=x)
    assert driver.cuStreamDestroy_v2(handle) == 0
    assert (sluice.gate(x, x, "relu", up_offset=1) == 90).all()


@pytest.mark.parametrize("borrow", [False, True])
@pytest.mark.parametrize(("precision", "bound"), [("full", 2e-5), ("fast", 5e-2)])
def test_quantised_weights_are_made_and_run_on_the_gpu(borrow, precision, bound):
    matrix = torch.randn(300, 1056, device="cuda")
    blocks = sluice.convert(matrix, "q4_0")
    assert blocks.is_cuda
    assert torch.equal(blocks.cpu(), sluice.convert(matrix.cpu(), "q4_0"))
    decoded = sluice.convert(blocks.cpu(), "f32", format="q4_0").cuda().double()
    weights = sluice.Weights(blocks, format="q4_0", borrow=borrow, precision=precision)
    for rows in (1, 7, 100, 700):
        x = torch.randn(rows, 1056, device="cuda")
        exact = x.double() @ decoded.T
        error = (sluice.linear(x, weights) - exact).norm(dim=1) / exact.norm(dim=1)
        assert error.max() < bound / 2


def test_a_missing_cublaslt_is_a_warning():
    code = (
        "import numpy as np, sluice; x = np.ones((40, 40), 'f4'); "
        "print(sluice.linear(x, sluice.Weights(x))[0, 0])"
    )
    environment = {**os.environ, "SLUICE_BACKEND": "cuda", "SLUICE_CUBLASLT": "libcublasLt.so.0"}
    result = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True
    )
    assert result.stdout == "40.0\n"
    assert "RuntimeWarning: cuBLASLt did not load" in result.stderr


def test_mixing_memories_is_named():
    with pytest.raises(ValueError, match="x is in CUDA memory, but out is in host memory"):
        sluice.relu(torch.ones(2, device="cuda"), out=torch.ones(2))
