"""llama-server, started by the manual's recipe, answers four requests at once through Sluice."""

import http.client
import json
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from host import PROGRAMS, WITH_SLUICE, read_report, real_model

HOST = "127.0.0.1"
CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome", "Germany": "Berlin"}


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def request(port, path, body=None):
    connection = http.client.HTTPConnection(HOST, port, timeout=600)
    try:
        connection.request("POST" if body else "GET", path, body and json.dumps(body))
        response = connection.getresponse()
        return response.status, json.load(response)
    finally:
        connection.close()


def wait_until_ready(server, port):
    for _ in range(3000):
        assert server.poll() is None, "llama-server has exited"
        try:
            if request(port, "/health")[0] == 200:
                return
        except ConnectionError:
            pass
        time.sleep(0.1)
    pytest.fail("llama-server did not start")


def ask_capital(port, country):
    # Each names its country only at the start, so a slot that read another's keys would be wrong.
    # The answers are long enough that all four are generated together.
    prompt = f"Question: What is the capital of {country}?\nAnswer: The capital is"
    body = {"prompt": prompt, "n_predict": 64, "ignore_eos": True, "temperature": 0}
    status, answer = request(port, "/completion", body)
    assert status == 200, answer
    return answer


@pytest.mark.parametrize(
    ("options", "shared_cache"),
    [
        ([], True),
        (["-ctk", "q8_0", "-ctv", "q8_0"], True),
        (["--parallel", "4", "--no-kv-unified"], False),
    ],
    ids=["defaults", "q8_0", "a-cache-for-each"],
)
def test_four_parallel_requests_go_through_sluices_attention(tmp_path, options, shared_cache):
    port, log = free_port(), tmp_path / "log"
    command = [PROGRAMS / "llama-server", "-m", real_model("Q8_0"), "-ot", "none=CPU"]
    command += ["--host", HOST, "--port", str(port), "--offline", *options]
    with log.open("w") as output:
        server = subprocess.Popen(command, env=WITH_SLUICE, stdout=output, stderr=output)
    try:
        wait_until_ready(server, port)
        with ThreadPoolExecutor(len(CAPITALS)) as pool:
            answers = list(pool.map(lambda country: ask_capital(port, country), CAPITALS))
        server.send_signal(signal.SIGINT)
        assert server.wait(60) == 0
    finally:
        server.kill()
        server.wait()

    for answer, capital in zip(answers, CAPITALS.values(), strict=True):
        assert answer["content"].lstrip().startswith(capital)
    assert len({answer["id_slot"] for answer in answers}) == 4
    text = log.read_text(errors="replace")
    report = read_report(text)
    assert "declined FLASH_ATTN_EXT" not in text and "sluice: warning: attention" not in text
    assert report.on_streams > report.attentions / 2
    assert (report.on_key_lists > 0) == shared_cache
