"""Publishing a benchmark run on one kind of CPU leaves the other kinds' tables alone."""

import runpy
import shutil

import pytest


@pytest.fixture
def pages(root):
    return runpy.run_path(str(root / "bench/pages.py"))


def test_cpus_with_one_model_name_are_told_apart(pages):
    def kind(family, flags):
        return pages["cpu_kind"](
            f"vendor_id\t: AuthenticAMD\ncpu family\t: {family}\nmodel\t\t: 1\n"
            f"model name\t: AMD EPYC\nflags\t\t: {flags}\n"
        )

    assert kind(25, "avx2") == "zen3"
    assert kind(25, "avx2 avx512f") == "zen4"
    assert kind(26, "avx2 avx512f") == "zen5"
    assert kind(99, "avx2") == "authenticamd-99-1"


def test_a_run_keeps_the_pages_of_other_cpus(pages, root, tmp_path):
    docs = shutil.copytree(root / "docs", tmp_path / "docs")
    pages["write_page"](docs, "zen3-avx2", {"machine": "One CPU."})
    zen3 = "benchmarks/zen3-avx2/README.md"
    before = (docs / zen3).read_bytes()
    pages["write_page"](docs, "other-avx3", {"machine": "Another CPU."})

    assert (docs / zen3).read_bytes() == before
    assert b"Another CPU." in (docs / "benchmarks/other-avx3/README.md").read_bytes()
    index = (docs / "performance.md").read_text(encoding="utf-8")
    assert f"({zen3})" in index
    assert "(benchmarks/other-avx3/README.md)" in index
