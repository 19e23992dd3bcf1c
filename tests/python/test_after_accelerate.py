"""Whatever is done to a model after accelerate has the effect that it has on a stock one."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import peft
import pytest
import torch
from models import TOKENS, assert_close, build, run, work_of
from torch import nn
from torch.nn.utils import parametrize, prune
from transformers import AutoModelForCausalLM

import sluice


def pair(family="llama", layers="all", **settings):
    """An accelerated model and a stock one."""
    stock = build(family, AutoModelForCausalLM)
    model = copy.deepcopy(stock)
    assert sluice.torch.accelerate(model, layers=layers, **settings) == 2
    return model, stock


class Halve(nn.Module):
    def forward(self, x):
        return x / 2


def assign_data(mlp):
    mlp.up_proj.weight.data = torch.randn(70, 32)


def write_rows(mlp):
    mlp.down_proj.weight[3:9] = 1


def add_to_data(mlp):
    mlp.gate_proj.weight.data += 0.1


def swap(mlp):
    mlp.gate_proj, mlp.up_proj = mlp.up_proj, mlp.gate_proj


CHANGES = {
    "hook": lambda mlp: mlp.down_proj.register_forward_hook(lambda _, x, y: y + x[0].mean()),
    "pre-hook": lambda mlp: mlp.down_proj.register_forward_pre_hook(lambda _, x: x[0].flip(-1)),
    "hook on the activation": lambda mlp: mlp.act_fn.register_forward_hook(lambda _, x, y: -y),
    "hook on the FFN": lambda mlp: mlp.register_forward_hook(lambda _, x, y: -y),
    "patched forward": lambda mlp: setattr(mlp.up_proj, "forward", mlp.gate_proj.forward),
    "another layer": lambda mlp: setattr(mlp, "up_proj", nn.Linear(32, 70)),
    "another activation": lambda mlp: setattr(mlp, "act_fn", nn.Mish()),
    "another weight": lambda mlp: setattr(mlp.up_proj, "weight", nn.Parameter(torch.randn(70, 32))),
    "no bias": lambda mlp: setattr(mlp.up_proj, "bias", None),
    "bias in place": lambda mlp: mlp.up_proj.bias.data.mul_(3),
    "weight in place": lambda mlp: mlp.up_proj.weight.mul_(3),
    "through a transpose": lambda mlp: mlp.up_proj.weight.T[5].fill_(2),
    "initialised again": lambda mlp: nn.init.normal_(mlp.up_proj.weight),
    "new data": assign_data,
    "some rows": write_rows,
    "added to data": add_to_data,
    "swapped layers": swap,
    "pruned": lambda mlp: prune.l1_unstructured(mlp.up_proj, "weight", 0.5),
    "parametrized": lambda mlp: parametrize.register_parametrization(
        mlp.up_proj, "weight", Halve()
    ),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_takes_effect(change):
    model, stock = pair(layers="ffn")
    before = run(model)
    for each in model, stock:
        torch.manual_seed(1)
        with torch.no_grad():
            change(each.model.layers[0].mlp)
    assert (run(stock) - before).abs().max() > 0.01
    assert_close(run(model), run(stock))
    assert_close(dict(model.state_dict()), dict(stock.state_dict()))


WATCHERS = {
    "backward hook": lambda module: module.register_full_backward_hook(lambda *_: None),
    "compiled alone": lambda module: module.compile(backend="eager"),
}


@pytest.mark.parametrize("watch", WATCHERS.values(), ids=WATCHERS)
@pytest.mark.parametrize("part", ["up_proj", "act_fn"])
def test_whatever_else_wraps_a_part_gets_real_tensors(watch, part):
    model, stock = pair(layers="ffn")
    watch(getattr(model.model.layers[0].mlp, part))
    assert_close(run(model), run(stock))
    assert "hooked or replaced" in sluice.torch.report(model)


def test_a_hook_sees_plain_tensors_and_fusion_returns_without_it():
    model, _ = pair("bert", "ffn")
    seen = []
    hook = model.bert.encoder.layer[0].intermediate.register_forward_hook(
        lambda _, x, y: seen.append((type(y), y.shape))
    )
    assert work_of(run, model).sluice == {"ffn": 1, "linear": 2}
    assert seen == [(torch.Tensor, (2, 11, 70))]
    assert "hooked or replaced" in sluice.torch.report(model)
    hook.remove()
    assert work_of(run, model).sluice == {"ffn": 2}


def test_a_global_hook_sees_every_layer():
    model, stock = pair()
    sums = []
    with nn.modules.module.register_module_forward_hook(
        lambda module, x, y: sums.append(y.mean()) if isinstance(module, nn.Linear) else None
    ):
        run(model), run(stock)
    assert len(sums) == 30
    assert_close(sums[:15], sums[15:])


def test_experts_follow_hooks_and_new_weights():
    model, stock = pair("mixtral")
    for each in model, stock:
        first, second = (layer.mlp.experts for layer in each.model.layers)
        first.act_fn.register_forward_hook(lambda _, x, y: -y)
        second.down_proj.data[1] *= 2
    assert_close(run(model), run(stock))
    assert work_of(run, model).sluice["experts"] == 1


@pytest.mark.parametrize(("family", "name"), [("llama", "up_proj"), ("phi3", "gate_up_proj")])
def test_a_layer_gives_its_product_and_its_weight(family, name):
    ours, theirs = (getattr(each.model.layers[0].mlp, name) for each in pair(family))
    x = torch.randn(3, 32)
    assert isinstance(ours, nn.Linear) and isinstance(ours.weight, nn.Parameter)
    assert_close(ours(x), theirs(x))
    assert_close(x @ ours.weight.T, x @ theirs.weight.T)
    assert torch.equal(ours.weight, theirs.weight)
    assert ours.weight.tolist() == theirs.weight.tolist()


def test_writes_through_the_state_dict_take_effect():
    model, _ = pair()
    for values in model.state_dict().values():
        values.zero_()
    assert not run(model).any()


def test_a_weight_shares_its_memory():
    model, stock = pair()
    for each in model, stock:
        assert each.lm_head.weight.share_memory_().is_shared()
        each.lm_head.weight.detach().numpy()[3] = 1
    assert_close(run(model), run(stock))


def test_function_transforms_and_fx():
    ours, theirs = (each.model.layers[0].mlp for each in pair())
    x = torch.randn(3, 32)
    doubled = {name: 2 * parameter for name, parameter in ours.named_parameters()}
    with torch.no_grad():
        assert_close(torch.vmap(ours)(x), theirs(x))
        assert_close(torch.fx.symbolic_trace(ours)(x), theirs(x))
        assert_close(*(torch.func.functional_call(mlp, doubled, x) for mlp in (ours, theirs)))
        assert work_of(ours, x).sluice == {"ffn": 1}


def test_t5_reads_its_weights_dtype():
    model = build("t5").half()
    for block in (*model.encoder.block, *model.decoder.block):
        block.layer[-1].DenseReluDense.wo.float()  # as from_pretrained leaves it
    expected = run(model)
    assert sluice.torch.accelerate(model) == 2
    assert model.encoder.block[0].layer[-1].DenseReluDense.wo.weight.dtype == torch.float32
    torch.testing.assert_close(run(model), expected, atol=0.02, rtol=0)
    assert work_of(run, model).sluice == {"ffn": 2}


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_lora_is_added_saved_loaded_and_merged(family, tmp_path):
    model, stock = pair(family)
    other, before = copy.deepcopy(model), run(model)

    def adapt(base):
        torch.manual_seed(1)
        config = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
        return peft.get_peft_model(base, config).eval()

    model, stock = adapt(model), adapt(stock)
    expected = run(stock)
    assert (expected - before).abs().max() > 0.01
    assert_close(run(model), expected)
    stock.save_pretrained(tmp_path, save_embedding_layers=False)
    loaded = peft.PeftModel.from_pretrained(other, tmp_path)
    assert_close(run(loaded), expected)
    merged = loaded.merge_and_unload()
    assert_close(run(merged), expected)
    assert work_of(run, merged).sluice["ffn"] == 2


@pytest.mark.parametrize("family", ["llama", "gpt2", "mixtral"])
def test_autocast_gives_the_stock_dtypes(family):
    model, stock = pair(family)
    exact = run(stock)
    with torch.autocast("cpu", torch.bfloat16):
        ours, theirs = run(model), run(stock)
        assert work_of(run, model).sluice["unpack"] == 0
    assert ours.dtype == theirs.dtype == torch.bfloat16
    assert (ours - exact).norm() < 1.5 * (theirs - exact).norm()


def test_a_bare_ffn_is_fused_and_follows_autocast():
    mlp = build("llama").layers[0].mlp
    x = torch.randn(3, 32)
    expected = mlp(x)
    assert sluice.torch.accelerate(mlp) == 1
    assert_close(mlp(x), expected)
    with torch.autocast("cpu", torch.bfloat16):
        assert mlp(x).dtype == torch.bfloat16


@pytest.mark.parametrize("family", ["llama", "gpt_oss"])
def test_a_second_call_quantises_or_takes_more(family):
    settings = {"quantize": "q8_0", "precision": "fast"}
    model, _ = pair(family, "ffn")
    assert sluice.torch.accelerate(model, layers="all") == 0
    assert sluice.torch.accelerate(model, **settings) == 2
    assert torch.equal(run(model), run(pair(family, **settings)[0]))


@pytest.mark.parametrize("family", ["gpt2", "llama", "gpt_oss"])
def test_restore_gives_back_a_stock_model_that_trains(family):
    model, stock = pair(family)
    sluice.torch.restore(model)
    assert [type(m) for m in model.modules()] == [type(m) for m in stock.modules()]
    assert model.config._attn_implementation == stock.config._attn_implementation
    assert b"sluice" not in pickle.dumps(model)
    for each in model, stock:
        each(TOKENS, labels=TOKENS).loss.backward()
    for ours, theirs in zip(model.parameters(), stock.parameters(), strict=True):
        assert torch.equal(ours, theirs) and torch.equal(ours.grad, theirs.grad)


def test_restoring_a_part_leaves_the_rest_fused():
    model, stock = pair(layers="ffn")
    sluice.torch.restore(model.model.layers[0].mlp.up_proj)
    assert_close(run(model), run(stock))
    assert work_of(run, model).sluice == {"ffn": 1, "linear": 2}


def test_threads_share_a_model():
    model, stock = pair()
    inputs = [TOKENS + i for i in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda tokens: model(tokens).logits, inputs))
    assert_close(results, [stock(tokens).logits for tokens in inputs])


@pytest.mark.parametrize("family", ["gpt2", "t5"])
@torch.no_grad()
def test_dropout_applies_as_on_stock(family):
    model, stock = build(family).train(), build(family).train()
    sluice.torch.accelerate(model, layers="all")
    results = []
    for each in model, stock:
        torch.manual_seed(0)
        results.append(run(each))
    assert_close(*results)
    assert (results[0] - run(stock.eval())).abs().max() > 0.01
