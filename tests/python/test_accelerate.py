"""sluice.torch.accelerate, on small models of each family with random weights."""

import copy

import pytest
import torch
import transformers
from models import CONFIGS, assert_close, build, run, work_of
from transformers import AutoModel, AutoModelForCausalLM

import sluice


@pytest.mark.parametrize("family", CONFIGS)
def test_each_family_gives_the_same_states_and_state_dict(family):
    model = build(family)
    expected, state = run(model), copy.deepcopy(model.state_dict())
    assert sluice.torch.accelerate(model) == 2
    assert_close(run(model), expected)
    torch.testing.assert_close(dict(model.state_dict()), dict(state), atol=0, rtol=0)
    with pytest.warns(RuntimeWarning, match="already"):
        assert sluice.torch.accelerate(model) == 0


KNOWN = "gelu gelu_accurate gelu_fast gelu_new gelu_python gelu_pytorch_tanh quick_gelu relu relu2"


@pytest.mark.parametrize("activation", [*KNOWN.split(), "sigmoid", "silu", "swish", "tanh"])
def test_the_activation_comes_from_the_model(activation):
    model = build("llama", hidden_act=activation)
    x = torch.linspace(-2, 2, 320).reshape(10, 32)
    expected = model.layers[0].mlp(x)
    assert sluice.torch.accelerate(model) == 2
    assert (model.layers[0].mlp(x) - expected).norm() < 2e-6 * expected.norm()


class Doubled(transformers.models.llama.modeling_llama.LlamaMLP):
    def forward(self, x):
        return 2 * super().forward(x)


class Adapter(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x) + 1


CHANGES = {
    "unknown activation": lambda mlp: setattr(mlp, "act_fn", torch.nn.Mish()),
    "subclass": lambda mlp: setattr(mlp, "__class__", Doubled),
    "patched forward": lambda mlp: setattr(mlp, "forward", lambda x: x),
    "adapter": lambda mlp: setattr(mlp.up_proj, "__class__", Adapter),
    "hook": lambda mlp: mlp.down_proj.register_forward_hook(lambda _, x, y: -y),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_what_is_not_recognised_is_left_alone(change):
    model = build("llama")
    odd = model.layers[0].mlp
    change(odd)
    expected = run(model)
    assert sluice.torch.accelerate(model) == 1
    assert model.layers[0].mlp is odd
    assert_close(run(model), expected)


def test_other_dtypes_and_devices_are_left_alone():
    with pytest.warns(RuntimeWarning, match="its weight is in torch.float64"):
        assert sluice.torch.accelerate(build("bert").double()) == 0
    with pytest.warns(RuntimeWarning, match="its weight is on meta"):
        assert sluice.torch.accelerate(build("llama").to("meta")) == 0


@pytest.mark.parametrize("family", ["gpt2", "bert", "t5", "llama", "gpt_oss"])
def test_float_weights_stay_the_models_own(family):
    model = build(family)
    before = [(p, p.data_ptr()) for p in model.parameters()]
    sluice.torch.accelerate(model, layers="all")
    for now, (old, address) in zip(model.parameters(), before, strict=True):
        assert now is old and type(now) is torch.nn.Parameter
        assert now.data_ptr() == address and now.requires_grad


def test_a_shared_ffn_works_in_both_places():
    model = build("llama")
    model.layers[1].mlp = model.layers[0].mlp
    expected = run(model)
    sluice.torch.accelerate(model)
    assert model.layers[0].mlp.up_proj is model.layers[1].mlp.up_proj
    assert_close(run(model), expected)


@pytest.mark.parametrize("family", ["gpt2", "bert"])
def test_no_weight_is_lost_in_saving_loading_or_copying(family, tmp_path):
    model = build(family)
    expected = run(model)
    sluice.torch.accelerate(model)
    model.save_pretrained(tmp_path)
    assert_close(run(AutoModel.from_pretrained(tmp_path)), expected)

    duplicate = copy.deepcopy(model)
    other = build(family, initializer_range=0.1)
    model.load_state_dict(other.state_dict(keep_vars=True), assign=True)
    assert_close(run(model), run(other))
    assert_close(run(duplicate), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_models_before_or_after(dtype):
    exact = run(build("llama").to(dtype).float())
    stock = run(build("llama").to(dtype))
    before, after = build("llama").to(dtype), build("llama")
    assert sluice.torch.accelerate(before) == sluice.torch.accelerate(after) == 2
    states = run(before)
    assert states.dtype == dtype and torch.equal(run(after.to(dtype)), states)
    assert (states - exact).norm() < 1.5 * (stock - exact).norm()


@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_a_model_moves_to_where_only_pytorch_runs_it(family):
    model, stock = build(family), build(family)
    sluice.torch.accelerate(model, layers="all")
    for each in model, stock:
        each.set_experts_implementation("eager")
    assert torch.equal(run(model.double()), run(stock.double()))
    assert "its weight is in torch.float64" in sluice.torch.report(model)
    assert work_of(run, model.float()).sluice["attention"] == 2


@pytest.mark.parametrize("setting", ["precision", "quantize"])
def test_an_unknown_setting_changes_nothing(setting):
    model = build("llama")
    with pytest.raises(ValueError, match=f"{setting} is 'int3'"):
        sluice.torch.accelerate(model, **{setting: "int3"})
    assert sluice.torch.accelerate(model) == 2


@pytest.mark.parametrize("family", ["bert", "llama"])
def test_it_runs_compiled_and_in_inference_mode(family):
    model = build(family)
    expected = run(model)
    sluice.torch.accelerate(model)
    with torch.inference_mode():
        assert_close(run(model), expected)
        assert_close(run(copy.deepcopy(model)), expected)
        assert_close(run(torch.compile(model, backend="aot_eager", fullgraph=True)), expected)


def test_a_compiled_ffn_follows_new_weights_and_shapes():
    model, other = build("llama"), build("llama", initializer_range=0.1)
    sluice.torch.accelerate(model)
    mlp = model.layers[0].mlp
    compiled = torch.compile(lambda x: mlp(x.sin()) + 1, fullgraph=True)
    with torch.no_grad():
        compiled(torch.ones(3, 32))
        model.load_state_dict(other.state_dict())
        for x in torch.randn(3, 32), torch.randn(32, 5).T:
            assert_close(compiled(x), other.layers[0].mlp(x.sin()) + 1)
    for each in compiled, lambda x: other.layers[0].mlp(x.sin()):
        each(torch.ones(3, 32)).sum().backward()
    assert_close(mlp.up_proj.weight.grad, other.layers[0].mlp.up_proj.weight.grad)


@pytest.mark.parametrize("quantize", [None, "q8_0"])
def test_an_exported_ffn_holds_its_weights(quantize):
    mlp, x = build("llama", intermediate_size=64).layers[0].mlp, torch.ones(3, 32)
    sluice.torch.accelerate(mlp, quantize=quantize, precision="full")
    with torch.no_grad():
        expected = mlp(x)
        exported = torch.export.export(mlp, (x,)).module()
        del mlp
        assert_close(exported(x), expected)


VIEWS = {
    "transposed": lambda w: w.mT.contiguous().mT,
    "of wider rows": lambda w: torch.cat([w, w], -1)[..., : w.shape[-1]],
    "of every other": lambda w: w.repeat_interleave(2, -1)[..., ::2],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("family", ["gpt2", "phi3", "mixtral", "gpt_oss"])
def test_a_weight_may_be_any_view(family, view):
    model = build(family)
    expected = run(model)
    sluice.torch.accelerate(model, layers="all")
    for parameter in model.parameters():
        if parameter.ndim > 1:
            parameter.data = view(parameter.data)
    assert_close(run(model), expected)


@pytest.mark.parametrize("quantize", [None, "q8_0"])
def test_misaligned_parameters_are_copied(quantize):
    """Several popular checkpoints load like this."""
    aligned = build("llama", AutoModelForCausalLM, tie_word_embeddings=True)
    model = copy.deepcopy(aligned)
    for parameter in model.parameters():
        memory = bytearray(2 + parameter.nbytes)
        odd = torch.frombuffer(memory, dtype=torch.float32, offset=2).view(parameter.shape)
        parameter.data = odd.copy_(parameter.data)
    for each in model, aligned:
        assert sluice.torch.accelerate(each, layers="all", quantize=quantize) == 2
    assert_close(run(model), run(aligned))
