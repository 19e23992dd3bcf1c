"""The module's functions, on arrays and tensors as users really have them."""

import copy
import gc
import pickle
import subprocess
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from transformers.activations import ACT2FN

import sluice


def gelu_cdf(x):
    return torch.sigmoid(2 * (2 / torch.pi) ** 0.5 * (x + 0.044715 * x**3))


# By name: the function, and PyTorch's, which runs in float64.
ACTIVATIONS = {
    "gelu": (sluice.gelu, F.gelu),
    "gelu_tanh": (partial(sluice.gelu, approximate="tanh"), lambda x: x * gelu_cdf(x)),
    "fast_gelu": (partial(sluice.gelu, approximate="fast"), lambda x: x * gelu_cdf(x)),
    "gelu_tanh_cdf": (partial(sluice.gelu_cdf, approximate="tanh"), gelu_cdf),
    "fast_gelu_cdf": (partial(sluice.gelu_cdf, approximate="fast"), gelu_cdf),
    "quick_gelu": (sluice.quick_gelu, lambda x: x * torch.sigmoid(1.702 * x)),
    "sigmoid": (sluice.sigmoid, torch.sigmoid),
    "silu": (sluice.silu, F.silu),
    "relu": (sluice.relu, F.relu),
    "relu2": (sluice.relu2, lambda x: F.relu(x) ** 2),
    "tanh": (sluice.tanh, torch.tanh),
    "tanh_prime": (sluice.tanh_prime, lambda x: torch.cosh(x) ** -2),
}


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


@pytest.fixture(params=["numpy", "torch"])
def make(request):
    return randn if request.param == "torch" else lambda *shape: randn(*shape).numpy()


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_name_is_the_function_that_pytorch_means(name, context):
    function, exact = ACTIVATIONS[name]
    x = torch.linspace(-4, 4, 801)
    y = function(x, context=context)
    error = (y - exact(x.double())).abs().max()
    assert 5e-5 < error < 2e-4 if name.startswith("fast") else error < 2e-6
    assert torch.equal(sluice.activate(x, name.upper(), context=context), y)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_tensors_are_rounded_once(dtype):
    x = randn(3, 5, 37, dtype=dtype)
    assert torch.equal(sluice.silu(x), sluice.silu(x.float()).to(dtype))


@pytest.mark.parametrize("shape", [(), (0,), (5,), (3, 0), (0, 3), (4, 1), (2, 3, 4, 5)])
def test_results_have_the_kind_and_shape_of_the_input(make, shape):
    x = make(*shape)
    y = sluice.relu(x)
    assert type(y) is type(x) and y.dtype == x.dtype and y.shape == x.shape
    assert (y == x * (x > 0)).all()


VIEWS = {
    "half rows": lambda a: a[..., :5],
    "every other row": lambda a: a[:, ::2],
    "uneven rows": lambda a: a[:, :5],
    "every other column": lambda a: a[..., ::2],
    "one column": lambda a: a[..., 3:4],
    "one row": lambda a: a[1, 2:3],
    "transposed": lambda a: a.swapaxes(0, 2),
    "strided vector": lambda a: a[0, :, 0],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_any_view_serves_as_input_and_as_out(make, view):
    x, expected = make(4, 6, 10), make(4, 6, 10)
    view(expected)[...] = sluice.tanh(view(x) + 0)
    part = view(x)
    assert (sluice.tanh(part) == view(expected)).all()
    assert sluice.tanh(part, out=part) is part
    assert (x == expected).all()


def test_reversed_broadcast_unaligned_and_read_only_inputs():
    x = randn(4, 6).numpy()
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1)
    for view in (x[::-1], x[:, ::-1], np.broadcast_to(x[0], (3, 6)), unaligned):
        np.testing.assert_array_equal(sluice.tanh(view), sluice.tanh(view.copy()))
    expanded = randn(6).expand(3, 6)
    assert torch.equal(sluice.tanh(expanded), sluice.tanh(expanded.contiguous()))


def test_arrays_with_contiguous_rows_are_not_copied():
    both = np.ones((8, 64, 4096), np.float16)
    gate, up = both[..., :2048], both[..., 2048:]
    tracemalloc.start()
    sluice.gate(gate, up, "silu", out=up)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < gate.nbytes / 50
    assert (up == np.float16(0.7310586)).all()


def test_tensors_with_contiguous_rows_are_not_copied():
    gate, up = torch.ones(8, 64, 4096, dtype=torch.bfloat16).chunk(2, dim=-1)
    with torch.profiler.profile(profile_memory=True) as profile:
        sluice.gate(gate, up, "silu", out=up)
    assert all(event.cpu_memory_usage <= 0 for event in profile.events())
    assert (up == torch.tensor(0.7310586).bfloat16()).all()


def test_gate_clamps_as_gpt_oss_does(context):
    gate, up = 5 * randn(7, 33), 5 * randn(33, 7).T
    capped = gate.clamp(max=7)
    expected = capped * torch.sigmoid(1.702 * capped) * (up.clamp(-7, 7) + 1)
    actual = sluice.gate(gate, up, "quick_gelu", limit=7, up_offset=1, context=context)
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("borrow", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_layers_match_pytorch(context, dtype, borrow):
    if borrow and context.backend.startswith("cuda"):
        pytest.skip("a GPU cannot borrow host memory")
    torch.manual_seed(0)
    layers = [torch.nn.Linear(*shape, dtype=dtype) for shape in ((40, 90), (40, 90), (90, 30))]
    gate, up, down = (
        sluice.Weights(layer.weight, layer.bias, borrow=borrow, context=context) for layer in layers
    )
    assert (up.shape, up.dtype, up.backend) == ((90, 40), dtype, context.backend)
    assert torch.equal(up.read(), layers[1].weight)
    g, u, d = (copy.deepcopy(layer).float() for layer in layers)
    x = randn(2, 9, 40)
    close = torch.testing.assert_close
    close(sluice.linear(x[0, 0], up, context=context), u(x[0, 0]))
    close(sluice.ffn(x, "gelu", up=up, down=down, context=context), d(F.gelu(u(x))))
    y = sluice.ffn(x, "silu", gate=gate, up=up, down=down, context=context)
    close(y, d(F.silu(g(x)) * u(x)))
    out = torch.empty(2, 9, 30, dtype=dtype)
    assert torch.equal(sluice.ffn(x, "silu", gate=gate, up=up, down=down, out=out), y.to(dtype))


@pytest.mark.parametrize("borrow", [False, True])
def test_only_borrowed_weights_keep_their_matrix_alive(borrow):
    matrix = np.eye(3, dtype=np.float32)
    alive = weakref.ref(matrix)
    weights = sluice.Weights(matrix, borrow=borrow)
    del matrix
    gc.collect()
    assert (alive() is not None) == borrow
    np.testing.assert_array_equal(weights.read(), np.eye(3))


def test_a_borrowed_tensor_that_has_moved_is_not_read():
    layer = torch.nn.Linear(64, 8)
    weights = sluice.Weights(layer.weight, borrow=True)
    layer.share_memory()
    with pytest.raises(RuntimeError, match="has moved"):
        sluice.linear(torch.ones(64), weights)


@pytest.mark.parametrize("name", ["gelu", "gelu_fast", "gelu_new", "gelu_pytorch_tanh", "swish"])
def test_a_name_means_what_it_does_in_a_hugging_face_configuration(name):
    x = torch.linspace(-4, 4, 801)
    torch.testing.assert_close(sluice.activate(x, name), ACT2FN[name](x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_causal_capped_softmax_matches_pytorch(context, dtype):
    x = 20 * randn(2, 3, 37, 37, dtype=dtype)
    logits = 30 * torch.tanh(0.5 * x.double() / 30)
    expected = logits.masked_fill(~torch.ones(37, 37).tril().bool(), -torch.inf).softmax(-1)
    actual = sluice.softmax(x, scale=0.5, softcap=30, end=torch.arange(1, 38), context=context)
    torch.testing.assert_close(actual, expected.to(dtype))


def test_softmax_takes_ranges_as_numbers_lists_or_arrays(make):
    x = make(2, 4) * 0
    assert sluice.softmax(x).tolist() == [[0.25] * 4] * 2
    assert sluice.softmax(x, begin=2, end=2**40).tolist() == [[0, 0, 0.5, 0.5]] * 2
    assert sluice.softmax(x[0], begin=-1, end=1).tolist() == [1, 0, 0, 0]
    assert sluice.softmax(x, begin=[3, 4], end=np.uint8([9])).tolist() == [[0, 0, 0, 1], [0] * 4]
    for end in 2**70, np.uint64([2**63]), np.broadcast_to(4, 2):
        assert sluice.softmax(x, end=end).tolist() == [[0.25] * 4] * 2
    assert sluice.softmax(x, end=np.arange(1, 3)[::-1]).tolist() == [[0.5, 0.5, 0, 0], [1, 0, 0, 0]]


X = np.ones((2, 4), np.float32)
W = sluice.Weights(np.ones((3, 4), np.float32))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: sluice.gelu([1.0]), TypeError, "x has type .*list"),
        (lambda: sluice.softmax(X, scale=None), TypeError, "scale is None"),
        (lambda: sluice.Context(threads=None), TypeError, "threads is None"),
        (lambda: sluice.gate(X, X.astype("f2"), "silu"), ValueError, "gate has dtype float32"),
        (lambda: sluice.gelu(np.ma.array(X)), TypeError, "masked array"),
        (lambda: sluice.gelu(np.ones(2)), TypeError, "x has dtype float64"),
        (lambda: sluice.gelu(X.astype(">f4")), TypeError, "x has dtype >f4"),
        (lambda: sluice.gelu(torch.ones(2, dtype=torch.int32)), TypeError, "torch.int32"),
        (lambda: sluice.gelu(torch.ones(2).to_sparse()), TypeError, "sparse"),
        (lambda: sluice.gelu(torch.ones(2, device="meta")), RuntimeError, "device meta"),
        (lambda: sluice.gelu(torch.ones(2, requires_grad=True)), RuntimeError, "no gradients"),
        (lambda: sluice.gelu(X, "erf"), ValueError, "approximate is 'erf'"),
        (lambda: sluice.gelu(X, True), TypeError, "approximate is True"),
        (lambda: sluice.activate(X, "swiglu"), ValueError, "activation is 'swiglu'.*'silu'"),
        (lambda: sluice.gelu(X, out=X.T), ValueError, r"out has shape \(4, 2\)"),
        (lambda: sluice.gelu(X, out=X.astype("f2")), ValueError, "out has dtype f16"),
        (lambda: sluice.gelu(X, out=np.broadcast_to(X, X.shape)), ValueError, "read-only"),
        (lambda: sluice.gelu(X[0, 1:], out=X[0, :3]), ValueError, "partly overlaps"),
        (lambda: sluice.gelu(X, context="avx2"), TypeError, "context is str"),
        (lambda: sluice.gate(X, X[None], "silu"), ValueError, r"up has shape \(1, 2, 4\)"),
        (lambda: sluice.softmax(X, scale=0), ValueError, "scale is 0"),
        (lambda: sluice.softmax(X, softcap=-1), ValueError, "softcap is -1"),
        (lambda: sluice.softmax(X, end=[1.0, 2.0]), TypeError, "end has dtype float64"),
        (lambda: sluice.softmax(X, begin=[1, 2, 3]), ValueError, "does not broadcast"),
        (lambda: sluice.Weights(X, precision="half"), ValueError, "precision is 'half'"),
        (lambda: sluice.linear(X.T, W), ValueError, "x has 2 columns, but weights expects 4"),
        (lambda: sluice.linear(X, X), TypeError, "expected sluice.Weights"),
        (lambda: sluice.ffn(X, "relu", up=W, down=W), ValueError, "down expects 4 inputs"),
        (lambda: sluice.Weights(X[0]), ValueError, r"matrix has shape \(4,\)"),
        (lambda: sluice.Weights(X, X[0]), ValueError, r"bias has shape \(4,\); expected \(2,\)"),
        (lambda: sluice.Weights(X[:, ::2], borrow=True), ValueError, "cannot be borrowed"),
        (lambda: pickle.dumps(W), TypeError, "cannot be pickled"),
        (lambda: sluice.Context("avx22"), ValueError, sluice.backends()[0]),
        (lambda: sluice.Context("x" + "é" * 50), ValueError, "is unknown"),
        (lambda: sluice.Context("cuda:99"), RuntimeError, "unavailable"),
        (lambda: sluice.Context(threads=-1), ValueError, "threads is -1"),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()
    assert (X == 1).all()


def test_autograd_notices_a_tensor_that_was_overwritten():
    weight, x = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (weight * x).sum()
    sluice.tanh(x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_out_works_in_inference_mode():
    with torch.inference_mode():
        x = torch.full((3,), -1.0)
        assert (sluice.relu(x, out=x) == 0).all()


def test_other_threads_run_during_a_call():
    weights = sluice.Weights(np.ones((2048, 2048), np.float32))
    x = np.ones((2048, 2048), np.float32)
    out = np.zeros_like(x)
    call = threading.Thread(target=partial(sluice.linear, x, weights, out=out))
    call.start()
    half_done = False
    while call.is_alive() and not half_done:
        half_done = out[0, 0] != 0 and out[-1, -1] == 0
    call.join()
    assert half_done


def test_threads_may_share_a_context(context):
    weights = sluice.Weights(randn(200, 300), context=context)
    batches = [randn(rows, 300) for rows in range(1, 60)]
    run = partial(sluice.linear, weights=weights, context=context)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(run, batches))
    assert all(map(torch.equal, results, map(run, batches)))


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


def test_pytorch_is_optional():
    code = "import sys; sys.modules['torch'] = None; import numpy, sluice\n"
    assert run_python(code + "print(sluice.relu(numpy.float32([-1, 2])))").stdout == "[0. 2.]\n"


def test_the_default_threads_follow_affinity():
    code = "import os, sluice; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
    assert run_python(code + "print(sluice.Context().threads)").stdout == "1\n"


def misaligned(tensor):
    """A copy that starts one byte into its buffer, as some checkpoints' tensors load."""
    buffer = bytearray(tensor.nbytes + 1)
    copy = torch.frombuffer(buffer, dtype=tensor.dtype, offset=1).reshape(tensor.shape)
    return copy.copy_(tensor)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_misaligned_tensor_gives_the_same_result_in_any_place(dtype):
    matrix, x, bias = (torch.randn(shape).to(dtype) for shape in ((4, 64), (3, 64), (4,)))
    expected = sluice.linear(x, sluice.Weights(matrix, bias))
    weights = sluice.Weights(misaligned(matrix), misaligned(bias))
    out = misaligned(torch.zeros_like(expected))
    assert torch.equal(sluice.linear(misaligned(x), weights, out=out), expected)
    end = torch.tensor([1, 5, 60], dtype=torch.int32)
    assert torch.equal(
        sluice.softmax(misaligned(x), end=misaligned(end)), sluice.softmax(x, end=end)
    )
    with pytest.raises(ValueError, match="cannot be borrowed"):
        sluice.Weights(misaligned(matrix), borrow=True)


def test_offloading_without_a_gpu_is_a_warning():
    if sluice.backends()[0].startswith("cuda"):
        pytest.skip("there is a GPU")
    context = sluice.Context("auto", offload_mib=-1)
    assert "offload" not in (context.warning or "")
    with pytest.warns(RuntimeWarning, match="weights stay on the CPU"):
        sluice.Weights(np.ones((4, 4), np.float32), context=context)
    assert "CUDA is unavailable" in context.warning
