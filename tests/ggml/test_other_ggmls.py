"""The one binary in a ggml that differs from all that it has seen. slow/ has more of them."""

import re

import numpy as np
import planted
import pytest
from host import read_report
from launcher import SOURCE, assert_declarations_hold


@pytest.fixture(scope="module")
def program():
    changes = [*planted.MOVED_SLOTS, *planted.RENUMBERED, planted.CHANGED_MEANING]
    return planted.build("moved", changes)


def test_the_declarations_are_those_of_ggmls_headers():
    assert_declarations_hold(SOURCE / "ggml/include", SOURCE / "ggml/src")


def test_moved_slots_and_renumbered_operations_lose_nothing(program):
    _, log = planted.run(program)
    report = read_report(log)
    assert report.ffns == report.attentions == report.groups == 1
    assert "warning" not in log


@pytest.mark.parametrize(
    ("form", "warned", "attentions", "products"),
    [
        ("MUL_MAT f16", ["MUL_MAT by f16"], 1, {"f32": 4}),
        ("FLASH_ATTN_EXT f32", ["attention in f32"], 0, {"f16": 2, "f32": 4}),
        ("SWIGLU f32", ["SWIGLU", "an FFN with SWIGLU"], 1, {"f16": 2, "f32": 4}),
    ],
)
def test_a_changed_meaning_stays_on_ggml_and_the_rest_does_not(
    program, form, warned, attentions, products
):
    result, log = planted.run(program, NEGATED=form)
    assert not np.allclose(result, planted.run(program)[0], atol=0.1)
    assert re.findall("sluice: warning: (.*) stays on ggml, because in a trial", log) == warned
    report = read_report(log)
    assert (report.attentions, report.products) == (attentions, products)
