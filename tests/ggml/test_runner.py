"""examples/runner, which uses sluice.h alone, beside llama.cpp."""

import itertools
import subprocess

import pytest
from host import BACKEND, real_model
from llama_cpp import Llama

RUNNER = BACKEND.parent / "examples/runner"


def run(*arguments):
    return subprocess.run([RUNNER, *map(str, arguments)], capture_output=True, text=True)


def test_it_generates_the_models_own_greedy_tokens():
    stock = Llama(str(real_model("F16")), n_threads=2, n_threads_batch=2, verbose=False)
    prompt = stock.tokenize(b"The capital of France is")
    expected = list(itertools.islice(stock.generate(prompt, temp=0, repeat_penalty=1), 40))
    assert stock.detokenize(expected).startswith(b" Paris")
    assert run(real_model("F16"), 40, *prompt).stdout.split() == list(map(str, expected))
    assert run(real_model("Q8_0"), 1, *prompt).stdout.split() == [str(expected[0])]


@pytest.mark.parametrize(("token", "message"), [(10**8, "rows[0] is 100000000"), ("x", "x")])
def test_it_names_a_bad_token(token, message):
    result = run(real_model("Q8_0"), 1, token)
    assert result.returncode == 1 and message in result.stderr


def test_it_refuses_a_file_that_is_cut_short(tmp_path):
    for size in 0, 1000, 5_000_000, -1500:
        (tmp_path / "model").write_bytes(real_model("Q8_0").read_bytes()[:size])
        result = run(tmp_path / "model", 1, 1)
        assert result.returncode == 1 and result.stderr
