"""accelerate(quantize=...): the weights can be read, and no write to them is lost in silence."""

import copy
import subprocess
import sys

import peft
import pytest
import torch
from architectures import tiny
from models import assert_close, build, run, work_of
from torch import nn
from transformers import AutoModelForCausalLM

import sluice


def quantised(family="llama", **settings):
    model = build(family, AutoModelForCausalLM)
    sluice.torch.accelerate(model, layers="all", **{"quantize": "q4_0", **settings})
    return model


@pytest.mark.parametrize("family", ["gpt2", "llama", "phi3", "mixtral", "gpt_oss"])
@pytest.mark.parametrize(("quantize", "error"), [("q8_0", 0.1), ("Q4_0", 0.7)])
def test_it_computes_what_its_state_dict_holds(family, quantize, error):
    model, fast, plain = build(family), build(family), build(family)
    original = run(model)
    assert sluice.torch.accelerate(model, quantize=quantize, precision="full") == 2
    assert quantize.lower() in sluice.torch.report(model)
    states = run(model)
    assert 1e-4 < (states - original).norm() / original.norm() < error
    plain.load_state_dict(model.state_dict())
    assert_close(states, run(plain))
    sluice.torch.accelerate(fast, quantize=quantize)
    assert 1e-5 < (run(fast) - states).norm() / states.norm() < 0.05
    assert work_of(run, fast).sluice["unpack"] == 0


def test_precision_is_fast_unless_the_caller_has_said_otherwise():
    model = quantised()
    assert "sluice=q4_0 fast" in repr(model)
    assert torch.equal(run(model), run(quantised(precision="fast")))
    model = quantised(quantize=None, precision="full")
    sluice.torch.accelerate(model, quantize="q4_0")
    assert torch.equal(run(model), run(quantised(precision="full")))


def lend_to_a_parameter(layer):
    other = nn.Parameter(torch.ones(1))
    other.data = layer.weight.data
    other.sum()


WRITES = {
    "in place": lambda layer: layer.weight.mul_(2),
    "through a view": lambda layer: layer.weight.T[5].fill_(2),
    "by index": lambda layer: layer.weight.__setitem__(3, 1),
    "new data": lambda layer: setattr(layer.weight, "data", torch.ones(layer.weight.shape)),
    "through data": lambda layer: layer.weight.data.add_(1e-3),
    "through the state_dict": lambda layer: layer.state_dict()["weight"].zero_(),
    "through a view of that": lambda layer: layer.state_dict()["weight"].data[0].zero_(),
    "in a list": lambda layer: torch._foreach_mul_([layer.state_dict()["weight"]], 2),
    "as a result": lambda layer: torch.ones(layer.weight.shape, out=layer.weight.data),
    "by a function": lambda layer: layer.weight.data[0].apply_(abs),
    "lent to a parameter": lend_to_a_parameter,
    "shared": lambda layer: layer.weight.share_memory_(),
    "storage": lambda layer: layer.weight.untyped_storage().fill_(0),
    "address": lambda layer: layer.weight.data_ptr(),
}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_is_refused_with_the_remedy(write, mode):
    model = quantised()
    before = run(model)
    with mode(), pytest.raises(RuntimeError, match=r"call sluice\.torch\.restore"):
        write(model.lm_head)
    assert torch.equal(run(model), before)


@torch.no_grad()
def test_a_weight_reads_as_a_parameter():
    model = quantised(precision="full")
    weight, x = model.lm_head.weight, torch.randn(3, 32)
    values = weight.clone()
    assert isinstance(weight, nn.Parameter) and type(values) is torch.Tensor
    assert_close(x @ weight.T, model.lm_head(x))
    assert f"{weight[1, 2]:.4f}" == f"{values[1, 2]:.4f}"
    assert weight.tolist() == values.tolist() and repr(values) in repr(weight)
    assert not weight.numpy().flags.writeable
    assert type(type(weight)(values)) is nn.Parameter  # as the accelerate package does
    with pytest.raises(BufferError, match="export its clone"):
        torch.from_dlpack(weight)
    with pytest.warns(RuntimeWarning, match="unpacked 16 times"):
        for _ in range(16):
            weight.data.norm()


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("family", ["gpt2", "gpt_oss"])
def test_a_state_dict_is_quantised_as_it_loads(family, assign):
    model, other = quantised(family), build(family, AutoModelForCausalLM, initializer_range=0.1)
    duplicate, before = copy.deepcopy(model), run(model)
    model.load_state_dict(copy.deepcopy(other.state_dict()), assign=assign)
    sluice.torch.accelerate(other, layers="all", quantize="q4_0")
    assert torch.equal(run(model), run(other)) and torch.equal(run(duplicate), before)


def test_a_lora_trains_but_is_not_merged():
    model = quantised()
    model = peft.get_peft_model(model, peft.LoraConfig(target_modules=["up_proj"]))
    run(model).square().sum().backward()
    assert all(p.grad.any() for name, p in model.named_parameters() if "lora_B" in name)
    for safe in False, True:
        with pytest.raises(RuntimeError, match="merge it before quantising"):
            model.merge_and_unload(safe_merge=safe)


def test_an_adapter_that_is_already_there_is_not_rounded():
    model = peft.get_peft_model(build("llama"), peft.LoraConfig(target_modules=["up_proj"]))
    sluice.torch.accelerate(model, layers="all", quantize="q4_0")
    assert {type(p) for p in model.parameters() if p.requires_grad} == {nn.Parameter}
    assert "q4_0" in repr(model)


def test_a_state_dict_lends_nothing_that_the_next_one_reads():
    layer, other = quantised().lm_head, nn.Linear(32, 99, bias=False)
    other.load_state_dict(first := layer.state_dict(), assign=True)
    sluice.torch.restore(other)
    other.weight.data.zero_()
    other.weight.data = first["weight"]
    other.weight.data.zero_()
    assert layer.state_dict()["weight"].equal(layer.weight)


def test_it_changes_dtype_and_is_shared_but_stays_on_the_cpu():
    model = quantised()
    before = run(model)
    assert torch.equal(run(model.share_memory()), before)
    assert run(model.bfloat16()).dtype == model.lm_head.weight.dtype == torch.bfloat16
    with pytest.raises(RuntimeError, match=r"cannot become torch\.bfloat16 on meta"):
        model.lm_head.to("meta")


def test_it_compiles_with_tied_embeddings():
    model = quantised("gpt2")
    assert_close(run(torch.compile(model, backend="aot_eager", fullgraph=True)), run(model))


@pytest.mark.parametrize("name", ["jamba", "llama4_text", "phimoe", "qwen2_moe"])
def test_routers_keep_their_precision(name):
    model, _ = tiny(name)
    before = copy.deepcopy(model.state_dict())
    sluice.torch.accelerate(model, layers="all", quantize="q4_0")
    rounded = {key for key, values in model.state_dict().items() if not values.equal(before[key])}
    routers = {key for key, values in before.items() if values.shape in ((4, 64), (1, 64))}
    assert routers and rounded and not routers & rounded


MEMORY = """
import sys, torch, sluice.torch
def mib():
    return next(int(l.split()[1]) for l in open("/proc/self/status") if "RssAnon" in l) / 1024
def model(layers):
    return torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(layers))).eval()
settings = {"layers": "all", "quantize": sys.argv[1] or None}
sluice.torch.accelerate(model(2), **settings)
torch.ones(1 << 22)  # once glibc has freed this, it takes smaller blocks from its heap
start, large = mib(), model(200)
sluice.torch.accelerate(large, **settings)
with torch.no_grad():
    large(torch.ones(512))
print(mib() - start)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize(("quantize", "mib"), [("", 200), ("q4_0", 200 * 18 / 128)])
def test_no_weight_is_held_twice(quantize, mib):
    result = subprocess.run(
        [sys.executable, "-c", MEMORY, quantize], capture_output=True, text=True
    )
    assert float(result.stdout or pytest.fail(result.stderr)) < mib + 10
