"""Each of transformers' models gives stock's results. `-m all_architectures` runs them all."""

import contextlib
import copy
import functools

import pytest
import torch
from architectures import NAMES, TOKENS, floats_in, tiny

import sluice.torch

pytestmark = pytest.mark.filterwarnings("ignore")

SAMPLE = """
    albert bart bert bloom clip convnext deberta-v2 deepseek_v3 dinov2 falcon falcon_h1 gemma2
    gemma3 gemma4_text glm4_moe gpt2 gpt_oss granitemoe jamba lfm2 llama llama4_text llava
    mamba2 mixtral modernbert mpnet nllb-moe olmo3 opt pegasus_x phi3 qwen2_moe qwen3 qwen3_next
    swin t5 vit wav2vec2 whisper
""".split()  # noqa: SIM905


def cases_for(model, inputs):
    """Each gives the tensors to compare."""

    def forward(model, **mask):
        found = floats_in(model(**copy.deepcopy(inputs), **mask))
        # What is at a padded position differs even among transformers' own implementations.
        seen = mask["attention_mask"].bool() if mask else None
        return [t[seen] if mask and t.shape[:2] == TOKENS.shape else t for t in found]

    def generate(model, **mask):
        prompt = {name: x.clone() for name, x in inputs.items() if name != "decoder_input_ids"}
        options = {"output_logits": True, "return_dict_in_generate": True, "do_sample": False}
        return floats_in(model.generate(**prompt, **mask, **options, max_new_tokens=3).logits)

    cases = {"forward": forward, "generate": generate}
    if "input_ids" in inputs:
        mask = (torch.arange(TOKENS.shape[1]) >= torch.tensor([[0], [3]])).long()
        is_decoder = model.can_generate() and not model.config.is_encoder_decoder
        mask = mask if is_decoder else mask.flip(1)
        for name, case in list(cases.items()):
            cases[f"padded {name}"] = functools.partial(case, attention_mask=mask)
    return cases


def result_of(case, model):
    torch.manual_seed(0)
    return case(model)


def named(stock):
    """None if it is refused at load."""
    config = copy.deepcopy(stock.config)
    try:
        model = type(stock)._from_config(config, attn_implementation="sluice").eval()
    except (ValueError, KeyError) as error:  # some models look the name up in a table of their own
        if "sluice" in str(error):
            return None
        raise
    model.load_state_dict(stock.state_dict())
    for ours, theirs in zip(model.buffers(), stock.buffers(), strict=True):
        ours.copy_(theirs)
    return model


@functools.cache
@torch.no_grad()
def check(name):
    """Why it cannot be built, or None once it has passed."""
    built = tiny(name)
    if isinstance(built, str):
        return built
    stock, inputs = built
    cases, expected = cases_for(stock, inputs), {}
    for label, case in cases.items():
        with contextlib.suppress(Exception):  # not every model generates, or takes a mask
            expected[label] = result_of(case, stock)
    assert "forward" in expected

    def compare(setting, model):
        for label, wanted in expected.items():
            for ours, theirs in zip(result_of(cases[label], model), wanted, strict=True):
                size = float(theirs.nan_to_num(0, 0, 0).abs().max())
                torch.testing.assert_close(
                    ours,
                    theirs,
                    atol=3e-4 * size,
                    rtol=0,
                    equal_nan=True,
                    msg=f"{setting}, {label}: {{}}".format,
                )

    if (model := named(stock)) is not None:
        compare("the named attention", model)
    for layers in "ffn", "all":
        sluice.torch.accelerate(stock, layers=layers)
        assert sluice.torch.report(stock)
        compare(layers, stock)
    return None


@pytest.mark.parametrize("name", SAMPLE)
def test_a_sample_agrees_with_stock(name):
    assert check(name) is None


@pytest.mark.all_architectures
@pytest.mark.parametrize("name", NAMES)
def test_every_other_agrees_with_stock(name):
    if why := check(name):
        pytest.skip(f"no tiny model: {why[:100]}")


@pytest.mark.all_architectures
def test_over_300_are_compared():
    count = sum(check(name) is None for name in NAMES)
    print(f"{count} of {len(NAMES)} architectures agree with stock")
    assert count > 300
