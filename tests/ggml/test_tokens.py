"""A whole token in one parallel region, whatever llama.cpp does between tokens."""

import os
import subprocess
import sys

import logits
import numpy as np
import pytest
from host import BACKEND, read_report, real_model
from tiny_model import write_lora, write_model

TOKENS = 6
GENERATION = (logits.PROMPT, *[logits.TOKEN] * TOKENS)


@pytest.fixture
def model(tmp_path):
    return tmp_path / "model.gguf"


@pytest.mark.parametrize(
    "name", ["llama", "qwen3", "qwen3moe", "gemma4", "gpt-oss", "deepseek2 with MLA"]
)
def test_a_token_is_one_region_and_is_compiled_once(model, name):
    write_model(model, name, layers=8)
    ours, log = logits.run(model, [BACKEND], GENERATION)
    logits.assert_agree(ours, logits.run(model, [], GENERATION)[0])
    report = read_report(log)
    assert report.regions == report.graphs == 1 + TOKENS
    assert (report.compiled, report.hand_backs) == (2, 0)


# Q, K and V; attention; its output; gate and up; down. Then the logits.
def test_a_real_layer_has_five_phases():
    layers, model = 30, real_model("Q8_0")
    one, two = (read_report(logits.run(model, [BACKEND], (200, *[1] * n))[1]) for n in (1, 2))
    assert two.phases - one.phases == 5 * layers + 1


@pytest.mark.parametrize("name", ["llama", "qwen3moe"])
def test_a_lora_breaks_no_region_and_a_new_scale_takes_effect(model, name):
    write_model(model, name)
    write_lora(model.with_name("lora.gguf"), name)
    batches, lora = (128, 1, 1, 1, 1), (model.with_name("lora.gguf"), (1, 1, 0.5, 0.5, 2))
    stock, _ = logits.run(model, [], batches, lora=lora)
    assert np.abs(stock - logits.run(model, [], batches, lora=(lora[0], [1] * 5))[0]).max() > 0.1
    ours, log = logits.run(model, [BACKEND], batches, lora=lora)
    logits.assert_agree(ours, stock)
    report = read_report(log)
    assert (report.regions, report.hand_backs) == (len(batches), 0)


@pytest.mark.parametrize(("saver", "loader"), [([], [BACKEND]), ([BACKEND], [])])
def test_a_session_that_one_saved_continues_on_the_other(model, saver, loader):
    write_model(model, "qwen3", context=2048)
    session, context = model.with_name("session"), {"n_ctx": 2048}
    logits.run(model, saver, [1500], session=session, context=context)
    ours, _ = logits.run(model, loader, [1, 5], session=session, context=context)
    logits.assert_agree(ours, logits.run(model, [], [1500, 1, 5], context=context)[0][1:])


# As --prio-batch 2 does, but a process that has the privilege gives it up first.
HIGH_PRIORITY = """
import ctypes, os, resource, sys, llama_cpp as llama
library = llama.llama_cpp._lib
if sys.argv[2]:
    assert library.ggml_backend_load(sys.argv[2].encode())
model = llama.Llama(sys.argv[1], n_threads=2, n_threads_batch=2, flash_attn=True, verbose=False)
resource.setrlimit(resource.RLIMIT_RTPRIO, (0, 0))
if os.getuid() == 0:
    os.setuid(65534)
parameters = (ctypes.c_int32 * 256)()
library.ggml_threadpool_params_init(parameters, 2)
parameters[512 // 4 + 1] = 2  # after the mask of CPUs and the number of threads
library.ggml_threadpool_new.restype = ctypes.c_void_p
pool = ctypes.c_void_p(library.ggml_threadpool_new(parameters))
library["llama_attach_threadpool"](ctypes.c_void_p(model.ctx), pool, pool)
model.eval(range(40))
"""


def test_a_priority_that_is_denied_warns_as_often_as_in_stock():
    def warnings(backend):
        command = [sys.executable, "-c", HIGH_PRIORITY, real_model("Q8_0"), backend]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stderr.count("failed to set thread priority")

    assert warnings(BACKEND) == warnings("") > 0


# Four requests in llama-server's default layout: together, and then each alone.
FOUR_REQUESTS = """
import sys, numpy, llama_cpp as llama
assert llama.llama_cpp._lib.ggml_backend_load(sys.argv[2].encode())
model = llama.llama_model_load_from_file(sys.argv[1].encode(), llama.llama_model_default_params())
settings = llama.llama_context_default_params()
settings.n_ctx, settings.n_seq_max, settings.kv_unified = 4096, 4, True
settings.n_threads = settings.n_threads_batch = 2
context, batch = llama.llama_init_from_model(model, settings), llama.llama_batch_init(64, 0, 1)
words = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))

def serve(sequences):
    llama.llama_memory_clear(llama.llama_get_memory(context), True)
    for step in range(12):
        cells = [(s, p) for s in sequences for p in ([8 + s + step] if step else range(9 + s))]
        batch.n_tokens = len(cells)
        for i, (s, p) in enumerate(cells):
            batch.token[i], batch.pos[i] = 500 + 37 * p + 1001 * s, p
            batch.n_seq_id[i], batch.seq_id[i][0], batch.logits[i] = 1, s, p >= 8 + s
        assert llama.llama_decode(context, batch) == 0
    rows = (llama.llama_get_logits_ith(context, i) for i in range(len(sequences)))
    return [numpy.ctypeslib.as_array(row, (words,)).copy() for row in rows]

together = serve(range(4))
numpy.testing.assert_array_equal(together, [serve([s])[0] for s in range(4)])
"""


def test_four_requests_get_the_same_logits_together_as_alone():
    command = [sys.executable, "-c", FOUR_REQUESTS, real_model("Q8_0"), BACKEND]
    environment = os.environ | {"SLUICE_VERBOSE": "1"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]
    assert read_report(result.stderr).on_key_lists > 0
