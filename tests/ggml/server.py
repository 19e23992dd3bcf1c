"""Starts a llama-server on this machine's loopback, and talks to it."""

import http.client
import json
import signal
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest
from host import read_report, real_model
from launcher import Launcher

HOST = "127.0.0.1"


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


@contextmanager
def serving(command, environment, log):
    """Gives the port of a server that is ready. Afterwards, asserts that Ctrl-C ends it cleanly."""
    port = free_port()
    command = [*command, "--host", HOST, "--port", str(port), "--offline"]
    with log.open("w") as output:
        server = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
    try:
        wait_until_ready(server, port)
        yield port
        time.sleep(0.5)  # its handler takes a lock that it still holds just after an answer
        server.send_signal(signal.SIGINT)
        assert server.wait(60) == 0
    finally:
        server.kill()
        server.wait()


def assert_serves(command, tmp_path):
    log = tmp_path / "log"
    with serving([*command, "-m", real_model("Q8_0")], Launcher().environment, log) as port:
        assert "sluice: on, using" in log.read_text(errors="replace")
        assert ask_capital(port, "France")["content"].lstrip().startswith("Paris")
    report = read_report(log.read_text(errors="replace"))
    assert report.ffns > 1000 and report.attentions > 1000
