"""An accelerated model trains as a stock one does, or says that its weights are quantised."""

import copy

import pytest
import torch
from models import TOKENS, build, run
from torch import nn
from torch.autograd import forward_ad

import sluice

X = torch.linspace(-3, 3, 96).reshape(3, 32).sin()


def mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32)).eval()


def assert_same_gradients(model, stock):
    for ours, theirs in zip(model.parameters(), stock.parameters(), strict=True):
        assert (ours.grad is None) == (theirs.grad is None)
        if ours.grad is not None:
            assert (ours.grad - theirs.grad).norm() <= 1e-4 * theirs.grad.norm() + 1e-5


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    "family", ["bert", "gpt2", "llama", "phi3", "gemma2", "mixtral", "gpt_oss"]
)
def test_a_backward_pass_gives_stocks_gradients(family, training):
    model, stock = build(family).train(training), build(family).train(training)
    sluice.torch.accelerate(model, layers="all")
    if family in ("gemma2", "gpt_oss"):
        model.set_attn_implementation("sluice")
    for each in model, stock:
        torch.manual_seed(0)
        states = run(each)
        (states * torch.randn_like(states)).mean().backward()
    assert_same_gradients(model, stock)


def test_nothing_trainable_need_come_before_the_ffn():
    model, stock = mlp(), mlp()
    sluice.torch.accelerate(model)
    for each in model, stock:
        each(X).square().sum().backward()
    assert model[0].weight.grad is not None
    assert_same_gradients(model, stock)


def test_second_and_forward_derivatives():
    model, stock = mlp(), mlp()
    sluice.torch.accelerate(model)
    tangents = []
    for each in model, stock:
        x = X.clone().requires_grad_()
        (slope,) = torch.autograd.grad(each(x).square().sum(), x, create_graph=True)
        slope.square().sum().backward()
        with forward_ad.dual_level():
            tangents.append(forward_ad.unpack_dual(each(forward_ad.make_dual(X, X))).tangent)
    assert_same_gradients(model, stock)
    torch.testing.assert_close(*tangents)


def test_checkpointing_and_autocast():
    model, stock = build("llama", use_cache=False), build("llama", use_cache=False)
    sluice.torch.accelerate(model, layers="all")
    for each in model, stock:
        torch.utils.checkpoint.checkpoint(run, each, use_reentrant=False)[..., 0].sum().backward()
    assert_same_gradients(model, stock)
    with torch.autocast("cpu", torch.bfloat16):
        loss = model(TOKENS)[0][..., 0].sum()
    model.zero_grad()
    loss.backward()
    ours, exact = (each.layers[0].mlp.up_proj.weight.grad for each in (model, stock))
    assert (ours - exact).norm() < 0.2 * exact.norm()


@pytest.mark.parametrize("made", ["before", "between"])
@pytest.mark.parametrize("quantize", [None, "q8_0"])
def test_an_optimizer_trains_after_restore(quantize, made):
    model = mlp()
    earlier = model(X)  # its graph refers to the weights
    optimizers = {"before": torch.optim.SGD(model.parameters(), lr=0.1)}
    sluice.torch.accelerate(model, quantize=quantize)
    optimizers["between"] = torch.optim.SGD(model.parameters(), lr=0.1)
    sluice.torch.restore(model)
    start = model[0].weight.detach().clone()
    (model(X) + earlier.detach()).sum().backward()
    optimizers[made].step()
    torch.testing.assert_close(model[0].weight, start - 0.1 * model[0].weight.grad)


@pytest.mark.parametrize("compiled", [False, True])
def test_quantised_weights_refuse_a_gradient_but_pass_one_on_once_frozen(compiled):
    model = mlp()
    sluice.torch.accelerate(model, quantize="q8_0", precision="full")
    stock = copy.deepcopy(model)
    sluice.torch.restore(stock)
    call = torch.compile(model, backend="aot_eager", fullgraph=True) if compiled else model
    loss = call(X).sum()
    with pytest.raises(RuntimeError, match=r"cannot be trained; freeze them"):
        loss.backward()
    model.requires_grad_(False)
    x = X.clone().requires_grad_()
    torch.testing.assert_close(*(torch.autograd.grad(each(x).sum(), x) for each in (call, stock)))


def test_a_gradient_hook_outlives_quantising():
    model = mlp()
    model[0].weight.register_hook(torch.zeros_like)
    sluice.torch.accelerate(model, quantize="q8_0")
    sluice.torch.restore(model)
    model(X).sum().backward()
    assert not model[0].weight.grad.any() and model[2].weight.grad.any()


class FrozenUp(nn.Sequential):
    def forward(self, x):
        with torch.no_grad():
            hidden = self[1](self[0](x))
        return self[2](hidden)


def test_a_layer_that_is_called_without_gradients_gets_none():
    model, stock = FrozenUp(*mlp()).eval(), FrozenUp(*mlp()).eval()
    assert sluice.torch.accelerate(model) == 1
    for each in model, stock:
        each(X).sum().backward()
    assert_same_gradients(model, stock)
