"""The one binary in a ggml whose structs have moved."""

import planted
from host import read_report


def test_use_counts_that_cannot_be_found_lose_only_fusion():
    _, log = planted.run(planted.build("counts", [planted.MOVED_USE_COUNTS]))
    report = read_report(log)
    assert (report.ffns, report.attentions, report.operations) == (0, 1, 7)
    assert "sluice: warning: in this ggml Sluice cannot fuse FFNs" in log


def test_an_unknown_tensor_is_refused():
    _, log = planted.run(planted.build("tensor", [planted.MOVED_TENSOR_FIELDS]))
    assert "not in use: it does not know this ggml's layout of a tensor" in log
    assert "sluice: on" not in log
