"""Small models of each family with random weights, and a way to see what runs in them."""

import math
from collections import Counter

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoConfig, AutoModel

SIZES = {"vocab_size": 99, "hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 2}
ENCODER = {**SIZES, "intermediate_size": 70, "initializer_range": 0.3}
DECODER = {**ENCODER, "num_key_value_heads": 2, "head_dim": 8, "pad_token_id": 0}
T5 = {"vocab_size": 99, "d_model": 32, "d_ff": 70, "d_kv": 8, "num_layers": 1}
CONFIGS = {
    "gpt2": {**SIZES, "initializer_range": 0.3},
    "bert": ENCODER,
    "roberta": ENCODER,
    "xlm-roberta": ENCODER,
    "camembert": ENCODER,
    "t5": T5,
    "mt5": {**T5, "num_decoder_layers": 1},
    "umt5": {**T5, "num_decoder_layers": 1},
    "llama": {**DECODER, "mlp_bias": True},
    "mistral": DECODER,
    "ministral": DECODER,
    "smollm3": DECODER,
    "qwen2": DECODER,
    "qwen3": DECODER,
    "gemma": DECODER,
    "gemma2": DECODER,
    "gemma3_text": DECODER,
}
EXPERTS = {**DECODER, "intermediate_size": 64, "num_local_experts": 4, "num_experts_per_tok": 2}
CONFIGS |= {
    "phi3": DECODER,
    "olmo2": DECODER,
    "granite": {**DECODER, "attention_multiplier": 0.2, "residual_multiplier": 0.7},
    "gpt_neox": ENCODER,
    "modernbert": {**ENCODER, "pad_token_id": 0, "local_attention": 4},
    "qwen3_moe": {
        **DECODER,
        "moe_intermediate_size": 64,
        "num_experts": 4,
        "num_experts_per_tok": 2,
    },
    "mixtral": EXPERTS,
    "gpt_oss": {**EXPERTS, "sliding_window": 4},
}
TOKENS = torch.arange(3, 25).reshape(2, 11)


def build(family, kind=AutoModel, **changes):
    torch.manual_seed(0)
    model = kind.from_config(AutoConfig.for_model(family, **{**CONFIGS[family], **changes}))
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(parameter)
    return model.eval()


def run(model):
    """The last hidden states, or the logits of a model with a head."""
    extra = {"decoder_input_ids": TOKENS} if model.config.is_encoder_decoder else {}
    return model(input_ids=TOKENS, **extra)[0]


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


class Work(TorchDispatchMode):
    """Counts the calls of Sluice's operators, and the multiplications in PyTorch's products."""

    def __init__(self):
        super().__init__()
        self.sluice = Counter()
        self.products = 0
        self.key_heads = set()  # that Sluice's attention was given

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__
        if func.namespace == "sluice":
            self.sluice[name] += 1
            self.key_heads |= {args[1].shape[1]} if name == "attention" else set()
        elif name in ("mm", "addmm", "_grouped_mm", "grouped_mm_fallback", "bmm"):
            self.products += math.prod(result.shape) * args[name == "addmm"].shape[-1]
        return result


def work_of(function, *args, **kwargs):
    with torch.no_grad(), Work() as work:
        function(*args, **kwargs)
    return work
