"""accelerate knows an FFN by what it computes, in classes that it has never seen."""

import copy

import pytest
import torch
import torch.nn.functional as F
from models import assert_close, work_of
from torch import nn

import sluice

X = torch.linspace(-3, 3, 6 * 32).reshape(2, 3, 32).sin() * 3


class Block(nn.Module):
    """Its forward is any function of these parts."""

    def __init__(self, function):
        super().__init__()
        torch.manual_seed(0)
        self.gate, self.up, self.both = nn.Linear(32, 48), nn.Linear(32, 48), nn.Linear(32, 96)
        self.down, self.norm = nn.Linear(48, 32), nn.LayerNorm(48)
        self.overwrite = nn.ReLU(inplace=True)
        self.factor, self.odd = 1.0, False
        self.function = function
        self.eval()

    def forward(self, x):
        return self.function(self, x)


def in_place(m, x):
    hidden = F.silu(m.gate(x), inplace=True)
    hidden *= m.up(x)
    return m.down(hidden)


def gate_last(m, x):
    up, gate = m.both(x).chunk(2, dim=-1)
    return m.down(up * F.gelu(gate))


def sliced(m, x):
    both = m.both(x)
    half = both.shape[-1] // 2
    return m.down(F.silu(both[..., :half]) * both[..., half:])


def alternating(m, x):
    both = m.both(x)
    return m.down(F.silu(both[..., ::2]) * both[..., 1::2])


def clamped(m, x):
    gate, up = m.gate(x).clamp(max=1.5), m.up(x).clamp(-1.5, 1.5)
    return m.down(gate * torch.sigmoid(1.702 * gate) * (up + 1))


def written_out(m, x):
    h = m.up(x)
    return m.down(0.5 * h * (1 + torch.erf(h / 2**0.5)))


FFNS = {
    "plain": lambda m, x: m.down(m.up(x).relu()),
    "gated": lambda m, x: m.down(F.silu(m.gate(x)) * m.up(x)),
    "up first": lambda m, x: m.down(m.up(x) * torch.tanh(m.gate(x))),
    "in place": in_place,
    "one layer, gate last": gate_last,
    "one layer, sliced": sliced,
    "one layer, alternating": alternating,
    "glu": lambda m, x: m.down(F.glu(m.both(x))),
    "clamped": clamped,
    "written out": written_out,
    "widened": lambda m, x: m.down(F.silu(m.gate(x).float()).type_as(x) * m.up(x)),
    "amid other work": lambda m, x: x + 2 * m.down(F.gelu(m.up(x.cos()))),
}


@pytest.mark.parametrize("function", FFNS.values(), ids=FFNS)
def test_an_ffn_is_fused_however_it_is_written(function):
    model = Block(function)
    expected = model(X)
    assert sluice.torch.accelerate(model) == 1
    assert_close(model(X), expected)
    work = work_of(model, X)
    assert work.sluice == {"ffn": 1} and work.products == 0


def reused(m, x):
    hidden = m.up(x).relu()
    return m.down(hidden) + hidden.mean()


def kept(m, x):
    m.last = m.up(x).relu()
    return m.down(m.last)


def overwritten(m, x):
    hidden = m.up(x).relu()
    return x.mul_(2) + m.down(hidden)


def overwritten_by_a_module(m, x):
    hidden = m.up(x).relu()
    return m.overwrite(x) + m.down(hidden)


MORE = {
    "a norm": lambda m, x: m.down(m.norm(F.gelu(m.up(x)))),
    "a scale": lambda m, x: m.down(1.001 * F.gelu(m.up(x))),
    "a far clamp": lambda m, x: m.down(F.relu(m.up(x)).clamp(max=65504)),
    "a clamp of up alone": lambda m, x: m.down(F.silu(m.gate(x)) * m.up(x).clamp(-7, 7)),
    "a leak": lambda m, x: m.down(F.leaky_relu(m.up(x))),
    "no activation": lambda m, x: m.down(m.up(x)),
    "a sum": lambda m, x: m.down(F.silu(m.gate(x)) + m.up(x)),
    "two inputs": lambda m, x: m.down(F.silu(m.gate(x)) * m.up(x + 1)),
    "a shift of tokens": lambda m, x: m.down(m.up(x).relu().roll(1, 1)),
    "reused": reused,
    "kept": kept,
    "overwritten": overwritten,
    "overwritten by a module": overwritten_by_a_module,
}


@pytest.mark.parametrize("function", MORE.values(), ids=MORE)
def test_one_that_does_more_is_never_fused(function):
    model = Block(function)
    expected = Block(function)(X.clone())
    with pytest.warns(RuntimeWarning, match="took nothing"):
        assert sluice.torch.accelerate(model) == 0
    assert not hasattr(model, "last")
    assert sluice.torch.accelerate(model, layers="all") == 0
    assert_close(model(X.clone()), expected)
    assert set(work_of(model, X.clone()).sluice) == {"linear"}


def scaled_if_odd(m, x):
    hidden = m.up(x).relu()
    return m.down(hidden * m.factor if m.odd else hidden)


def normed_if_large(m, x):
    hidden = m.up(x).relu()
    return m.down(m.norm(hidden) if x.max() > 10 else hidden)


def kept_if_odd(m, x):
    return kept(m, x) if m.odd else m.down(m.up(x).relu())


@pytest.mark.parametrize("function", [scaled_if_odd, normed_if_large, kept_if_odd])
def test_a_branch_that_accelerate_never_saw_still_runs(function):
    model, stock = Block(function), Block(function)
    assert sluice.torch.accelerate(model) == 1
    for each in model, stock:
        each.odd, each.factor = True, 3.0
    assert_close(model(5 * X), stock(5 * X))
    if function is kept_if_odd:
        assert_close(model.last + 0, stock.last)


def test_an_input_overwritten_in_such_a_branch_is_an_error():
    model = Block(lambda m, x: overwritten(m, x) if m.odd else m.down(m.up(x).relu()))
    assert sluice.torch.accelerate(model) == 1
    model.odd = True
    with pytest.raises(RuntimeError, match="overwrote the input"):
        model(X.clone())


class NeedsItsOption(Block):
    def forward(self, x, rotation=None):
        cos, sin = rotation
        return self.down(F.gelu(self.up(x * cos + sin)))


def test_a_forward_may_need_an_argument_that_looks_optional():
    model = NeedsItsOption(None)
    expected = model(X, (0.6, 0.8))
    assert sluice.torch.accelerate(model) == 1
    assert_close(model(X, (0.6, 0.8)), expected)


@pytest.mark.parametrize("function", FFNS.values(), ids=FFNS)
@torch.no_grad()
def test_a_batch_that_is_left_to_pytorchs_blas_gives_the_same(function):
    model, x = Block(function), X.repeat(40, 1, 1)
    expected = model(x)
    sluice.torch.accelerate(model)
    assert_close(model(x), expected)


def test_a_sequential_may_hold_several():
    layers = [nn.Linear(32, 40), nn.GELU(), nn.Dropout(), nn.Linear(40, 32), nn.LayerNorm(32)]
    model = nn.Sequential(*layers, *copy.deepcopy(layers)).eval()
    expected = model(X)
    assert sluice.torch.accelerate(model) == 2
    assert_close(model(X), expected)
    assert work_of(model, X).sluice == {"ffn": 2}


def test_a_deep_mlp_is_fused_in_pairs():
    model = nn.Sequential(*(m for _ in range(5) for m in (nn.Linear(32, 32), nn.ReLU())))
    expected = model(X)
    assert sluice.torch.accelerate(model, layers="all") == 2
    assert_close(model(X), expected)
    assert work_of(model, X).sluice == {"ffn": 2, "linear": 1}


@pytest.mark.parametrize("layers", ["ffn", "all"])
def test_pytorchs_own_transformer(layers):
    model = nn.Transformer(32, 4, 1, 1, 48, batch_first=True).eval()
    with torch.no_grad():
        expected = model(X, X)
        assert sluice.torch.accelerate(model, layers=layers) == 2
        assert_close(model(X, X), expected)
    assert work_of(model, X, X).sluice["ffn"] == 1  # the decoder's
    assert "takes its own fast path" in sluice.torch.report(model)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
@pytest.mark.parametrize("layers", ["ffn", "all"])
@torch.no_grad()
def test_pytorchs_encoder_still_zeroes_padded_positions(layers):
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 4, 48, batch_first=True), 2).eval()
    padding = torch.tensor([[False, False, False], [False, True, True]])
    expected = model(X, src_key_padding_mask=padding)
    assert sluice.torch.accelerate(model, layers=layers) == 2
    assert_close(model(X, src_key_padding_mask=padding), expected)
    assert not expected[padding].any()
    # The hook takes that layer off the fast path, so its linear layers get nested tensors.
    model.layers[1].norm1.register_forward_hook(lambda *_: None)
    assert_close(model(X, src_key_padding_mask=padding), expected)


class ScaledByItsOption(Block):
    def forward(self, x, extra=None):
        return self.down(self.up(x).relu() * extra)


def test_what_cannot_be_followed_stays_on_pytorch_and_the_rest_is_taken():
    model = nn.ModuleList([ScaledByItsOption(None), Block(FFNS["plain"])])
    expected = model[0](X, 2)
    assert sluice.torch.accelerate(model) == 1
    assert torch.equal(model[0](X, 2), expected)
    assert "the forward of ScaledByItsOption could not be followed" in sluice.torch.report(model)


@pytest.mark.parametrize("shape", [(32,), (0, 32), (2, 0, 32), (1, 2, 3, 32)])
def test_any_leading_dimensions(shape):
    model, x = Block(FFNS["gated"]), torch.randn(shape)
    expected = model(x), model.up(x)
    sluice.torch.accelerate(model)
    assert_close((model(x), model.up(x)), expected)


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (torch.ones(2, 31), ValueError, "x has 31 columns, but .* expects 32 inputs"),
        (torch.ones(()), RuntimeError, "at least 1D"),
        (torch.ones(32, dtype=torch.float64), RuntimeError, "Double"),
        ([1.0] * 32, TypeError, "must be Tensor"),
    ],
)
def test_a_bad_input_is_a_clear_error(x, error, message):
    model = Block(FFNS["gated"])
    sluice.torch.accelerate(model)
    for module in model, model.up:
        with pytest.raises(error, match=message):
            module(x)


@torch.no_grad()
def test_an_input_that_only_pytorch_reads_gives_its_result():
    model, x = Block(FFNS["gated"]), torch.eye(32).to_sparse()
    expected = model(x), model.up(x)
    sluice.torch.accelerate(model)
    assert_close((model(x), model.up(x)), expected)
