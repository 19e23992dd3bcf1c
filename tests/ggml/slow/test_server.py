"""llama-server, started by the manual's recipe, answers four requests at once through Sluice."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from host import PROGRAMS, WITH_SLUICE, read_report, real_model
from server import ask_capital, serving

CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome", "Germany": "Berlin"}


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
    log = tmp_path / "log"
    command = [PROGRAMS / "llama-server", "-m", real_model("Q8_0"), "-ot", "none=CPU", *options]
    with serving(command, WITH_SLUICE, log) as port, ThreadPoolExecutor(len(CAPITALS)) as pool:
        answers = list(pool.map(lambda country: ask_capital(port, country), CAPITALS))

    for answer, capital in zip(answers, CAPITALS.values(), strict=True):
        assert answer["content"].lstrip().startswith(capital)
    assert len({answer["id_slot"] for answer in answers}) == 4
    text = log.read_text(errors="replace")
    report = read_report(text)
    assert "declined FLASH_ATTN_EXT" not in text and "sluice: warning: attention" not in text
    assert report.on_streams > report.attentions / 2
    assert (report.on_key_lists > 0) == shared_cache
