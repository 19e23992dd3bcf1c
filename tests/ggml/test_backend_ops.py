"""A slice of llama.cpp's own test-backend-ops. slow/test_whole.py runs every case."""

import pytest
from host import run_backend_ops

# Each is a regex over a case's parameters.
CACHE_TYPES = r"^hsk=64,.*,nr23=\[4,1\],kv=512,nb=(1|3|75),mask=1,sinks=1"
HEAD_SIZES = r"^hsk=(40|128|192|576),.*,kv=113,nb=(1|32),mask=1,sinks=1"  # some with a soft-cap
KEY_LISTS = r"^hs=64,.*,nb=[138],"
LARGE_LOGITS = "q_range"
MASK_PER_HEAD = r"mask_ne23|^hsk=64,.*mask_heads=2"
ATTENTION = "|".join([CACHE_TYPES, HEAD_SIZES, KEY_LISTS, LARGE_LOGITS, MASK_PER_HEAD])
FORMATS = (
    *("f32", "f16", "bf16", "q8_0", "q5_0", "q5_1", "q4_0", "q4_1", "iq4_nl", "mxfp4"),
    *("q6_K", "q5_K", "q4_K", "q3_K", "q2_K"),
    *("iq4_xs", "iq3_s", "iq3_xxs", "iq2_s", "iq2_xs", "iq2_xxs", "iq1_s", "iq1_m"),
    *("tq1_0", "tq2_0", "q1_0", "q2_0", "nvfp4", "f8_e4m3"),
)


def test_a_slice_of_attention_passes():
    _, report = run_backend_ops("FLASH_ATTN_EXT", ATTENTION)
    assert report.attentions >= 110


@pytest.mark.parametrize(
    ("op", "cases", "least"),
    [("MUL_MAT", ",m=16,", 250), ("MUL_MAT_ID", "n_mats=4,n_used=2,", 50)],
    ids=["products", "experts"],
)
def test_a_slice_of_products_passes_in_every_format(op, cases, least):
    _, report = run_backend_ops(op, cases)
    assert set(report.products) == set(FORMATS)
    assert sum(report.products.values()) >= least


@pytest.mark.parametrize(
    ("op", "cases", "least"),
    [
        ("NORM", "", 50),
        ("RMS_NORM", "", 60),
        ("ROPE", r"^type=f32,ne_a=\[(128,12|80,32|80,16),.*,v=[01],", 30),
        ("SET_ROWS", "=(f32|f16|q8_0),", 10),
        ("ADD_ID", "", 70),
        ("GATED_DELTA_NET", "", 20),
        ("SSM_SCAN", "", 5),
        ("SSM_CONV", "", 20),
    ],
)
def test_a_slice_of_the_small_steps_passes(op, cases, least):
    assert run_backend_ops(op, cases)[1].steps >= least
